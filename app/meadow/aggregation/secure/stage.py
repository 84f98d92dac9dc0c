"""The stage for `training.secure_aggregation`. A device holds its results back, and replies only with what it has.

The results then leave masked, in the phases of a sum: `phases.py` is the device's side, `rounds/secure/` the server's.
"""

from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from meadow.aggregation.secure.changes import change_between
from meadow.aggregation.secure.figures import Groups, Shapes, groups_of, histograms_of, shapes_of
from meadow.aggregation.secure.fixed_point import LARGE_CHANGES
from meadow.aggregation.secure.held import SECRETS, Held, Storage
from meadow.aggregation.secure.layout import SLACK
from meadow.aggregation.stages import SECURE, Blobs, Options, Stage
from meadow.errors import MeadowError
from meadow.protocol.closing_replies import read_scores
from meadow.protocol.replies import DIVERGED, Failure, Figures, Result, Text, read_evaluation, read_update
from meadow.runs.checkpoints import Checkpoint
from meadow.secure_sum.session import model_digest, refusal
from meadow.settings import Training
from meadow.strategies.fedavg import Update
from meadow.trainer.wire import Packet

# All that travels in the clear of a reply's `train` or `evaluate`.
CLEAR_FIGURES = ("examples", "seconds", "done", "stopped_by", "computed_on", "trainer", "front")


class Asked(BaseModel):
    """The stage's options in a request for work."""

    model_config = ConfigDict(extra="forbid")

    min_devices: Annotated[int, Field(ge=3)]
    rounds: dict[str, int]  # by part: the round under which the device records whom it was summed with


class Offer(BaseModel):
    """What a device holds of one part: the names and shapes of its figures."""

    shapes: Shapes
    is_large: bool = False


class OfferedFigures(Figures):
    offer: Annotated[Offer, Field(exclude=True)]


class OfferedScores(BaseModel):
    offers: dict[Text, Offer]


class SecureAggregation(Stage):
    @classmethod
    def options_for(cls, settings: Training) -> Options | None:
        return settings.secure_aggregation.model_dump() if settings.secure_aggregation else None

    @classmethod
    def needs_the_mean(cls) -> bool:
        return True

    def write_request(self, device: str, blobs: Blobs, current: Checkpoint) -> Packet:
        rounds = {"train": current.round, "evaluate": current.trained_in, "scores": current.trained_in}
        return Packet(self.options | {"rounds": rounds}, blobs)

    def read_request(self, request: Packet) -> Blobs:
        try:
            self._asked = Asked(**request.header)
        except ValidationError:
            raise refusal(SECURE, "the server's options for secure aggregation are malformed") from None
        return request.blobs

    def write_reply(self, reply: Packet, received: Blobs) -> Packet:
        header = {"error": reply.header["error"]} if "error" in reply.header else {}
        if not (done := [part for part in ("evaluate", "train", "scores") if part in reply.header]):
            return Packet(header, {})
        storage = Storage(self.sender.identity.records, self.sender.memory)
        held = self._held_of(received["weights"], storage)
        for part in done:
            try:
                hold = self._hold_scores if part == "scores" else self._hold_figures
                header[part] = hold(held, part, reply, received["weights"])
            except MeadowError as error:
                header["error"] = error.to_json()
        storage.delete(SECRETS)  # first, so that no mask ever hides two updates
        held.save(storage)
        return Packet(header, {})

    def _held_of(self, weights: bytes, storage: Storage) -> Held:
        """Return what the device holds from the same weights, or else a new start."""
        context, held = self.sender.context, Held.load(storage)
        wanted = context.run, model_digest(weights, context.inputs), self._asked.min_devices
        return held if held and (held.run, held.model, held.min_devices) == wanted else Held(*wanted)

    def _hold_figures(self, held: Held, part: str, reply: Packet, weights: bytes) -> dict[str, Any]:
        held.discard([part])
        before, importance = np.frombuffer(weights, "<f4"), 1.0
        result = read_update(reply, len(before)) if part == "train" else read_evaluation(reply)
        if not isinstance(result, Result):
            raise _dropping_out(result)
        figures, change = result.figures, None
        if result.weights is not None:
            change, importance = change_between(before, result.weights, self.manifest), self.sender.importance()
            if not LARGE_CHANGES.holds(np.array(SLACK * change.largest)):
                raise MeadowError("its weights have changed by more than the sum can hold", DIVERGED, "overflow")
        groups = groups_of(figures, len(self.sender.schema["classes"]), mean_weight(figures, importance))
        offer = self._hold(held, part, part, groups) | {"is_large": bool(change and change.is_large)}
        if change:
            held.change, held.steps_before = change, self.sender.steps_before
        clear = {key: value for key, value in reply.header[part].items() if key in CLEAR_FIGURES}
        return clear | {"metrics": {}, "offer": offer}

    def _hold_scores(self, held: Held, part: str, reply: Packet, weights: bytes) -> dict[str, Any]:
        if isinstance(scores := read_scores(reply), Failure):
            raise _dropping_out(scores)
        return {"offers": {name: self._hold(held, part, name, each) for name, each in histograms_of(scores).items()}}

    def _hold(self, held: Held, asked_as: str, part: str, groups: Groups) -> dict[str, Any]:
        if asked_as not in self._asked.rounds:
            raise refusal(SECURE, f"the server names no round for {asked_as}")
        held.parts[part], held.rounds[part] = groups, self._asked.rounds[asked_as]
        return {"shapes": shapes_of(groups)}


def mean_weight(figures: Figures, importance: float) -> float:
    """Return a device's weight in the mean, as in a plain round."""
    return Update("", np.zeros(0), figures.examples, {}, figures.done or 1.0, importance).mean_weight


def _dropping_out(failure: Failure) -> MeadowError:
    return MeadowError(failure.reason, failure.hint, failure.code)

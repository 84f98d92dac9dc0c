"""Makes the light models for devices with `role: light`, and sends each device the pieces that it lacks."""

import hashlib
from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import Self

from pydantic import ValidationError

from meadow.errors import MeadowError
from meadow.export.exporter import Exporter
from meadow.export.light_model import light_model
from meadow.protocol.light import LACKING, NOT_LIGHT, OTHER_ROLE, Lacking, model_key
from meadow.protocol.replies import Failure
from meadow.protocol.requests import Piece
from meadow.rounds.exchange import RunInputs
from meadow.rounds.failures import devices_failed
from meadow.runs.folder import RunFolder
from meadow.runs.history import Progress
from meadow.trainer.wire import Packet

PIECE_BYTES = 1 << 22  # in one message, of which a node holds several copies
GARBLED = Failure("rejected", "it asked for a file that is not the light model's")


def cannot_train_light(failures: Mapping[str, Failure]) -> MeadowError:
    error = devices_failed("The run cannot start", failures)
    return MeadowError(error.message, error.hint, "input", error.devices)


class LightModels:
    """The light models of a run or an operation. None is made until a device needs it."""

    def __init__(
        self, inputs: RunInputs, models: Sequence[tuple[RunFolder, Mapping[str, str]]], progress: Progress
    ) -> None:
        """Each of `models` is a run, with the digests of the inputs that its light model replaces."""
        self._inputs, self._models, self._progress = inputs, models, progress
        self._files: dict[str, dict[str, str]] = {}  # as in `Context.light`
        self._blobs: dict[str, bytes] = {}  # by digest
        self._refusal: Failure | None = None

    def serve(self) -> Self:
        """Have the exchanges pass on what a light device lacks."""
        self._inputs.next_for_light = self.next_request
        return self

    def admit(self, device: str) -> Failure | None:
        """From now on, give the device the light models. Return the reason if they cannot be made."""
        self._refusal = self._refusal or self._make()
        if self._refusal is None:
            self._inputs.light[device] = self._files
        return self._refusal

    def next_request(self, device: str, request: Packet, reply: Packet) -> Packet | Failure:
        """Return what to send a device that has answered `request` with what it lacks."""
        if refusal := self.admit(device):
            return refusal
        try:
            received = Lacking.model_validate(reply.header[LACKING]).received
        except ValidationError:
            return GARBLED
        if not received.keys() <= self._blobs.keys():
            return GARBLED
        pieces, blobs, room = [], {}, PIECE_BYTES
        for digest, start in received.items():
            if room:
                whole = self._blobs[digest]
                start = start if start < len(whole) else 0
                pieces.append(Piece(digest=digest, start=start, size=len(whole)).model_dump())
                blobs[digest] = whole[start : start + room]
                room -= len(blobs[digest])
        return Packet({"pieces": pieces}, blobs) if pieces else request

    def _make(self) -> Failure | None:
        for run, digests in self._models:
            if model_key(digests) in self._files:
                continue
            self._progress.show("Making the light model", {})
            try:
                with closing(Exporter(run)) as exporter:
                    made = light_model(run, exporter)
            except MeadowError as error:
                hint = error.hint if error.code == NOT_LIGHT else f"{error.hint} Or {OTHER_ROLE}"
                return Failure(NOT_LIGHT, error.message, hint)
            for note in made.notes:
                self._progress.notice(note)
            blobs = {"model": self._inputs.blob(digests["model"]), "description": made.description, "front": made.front}
            files = {name: hashlib.sha256(blob).hexdigest() for name, blob in blobs.items() if blob}
            self._blobs |= {digest: blobs[name] for name, digest in files.items()}
            self._files[model_key(digests)] = files
        return None

"""One attempt at a secure sum: the server takes the devices that hold results through the protocol's phases."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic import RootModel

from meadow.aggregation.secure.changes import changed
from meadow.aggregation.secure.figures import Groups, common_shapes
from meadow.aggregation.secure.fixed_point import MOST_DEVICES, Reals
from meadow.aggregation.secure.layout import Layout
from meadow.aggregation.secure.phases import VECTOR
from meadow.aggregation.secure.stage import Offer
from meadow.aggregation.stages import SECURE
from meadow.errors import InputError, MeadowError
from meadow.protocol.replies import Failure, read_part
from meadow.protocol.requests import Request, SumPhase
from meadow.rounds.exchange import Exchange
from meadow.rounds.run_config import RunConfig
from meadow.rounds.secure.journal import Journal
from meadow.runs.checkpoints import Checkpoint, as_bytes, trainable_count
from meadow.secure_sum.aggregator import Aggregator, BadReply, TooFewDevices
from meadow.secure_sum.history import OTHER_SUM
from meadow.secure_sum.session import Session, model_digest
from meadow.trainer.wire import Packet

MOST_ATTEMPTS = 10  # at one sum
PHASE_LIMIT, FOR_EACH_DEVICE = 20.0, 0.1  # seconds, for a phase that carries no weights
LEAST_SHARE = 2.0**-8  # of the divisor. If the survivors weigh less, their mean would lose too many digits


@dataclass(frozen=True)
class Terms:
    """What a sum is to add up."""

    round: int
    current: Checkpoint
    offers: Mapping[str, Mapping[str, Offer]]  # by part and device. All parts have the same devices
    minimum: int
    activity: str
    mean_weights: Mapping[str, float] = field(default_factory=dict)  # as the server expects them, for `train`


@dataclass
class Outcome:
    dropped: dict[str, Failure] = field(default_factory=dict)  # the devices that are not in the sum
    sums: dict[str, Groups] | None = None  # by part. None if the attempt failed
    mean: Reals | None = None  # of the weights
    is_spent: bool = False  # whether the devices may have deleted their results
    is_refused: bool = False  # whether a device has helped to unmask another set of devices in this round


class Summing:
    def __init__(self, config: RunConfig, exchange: Exchange, journal: Journal) -> None:
        self._config, self._exchange, self.journal = config, exchange, journal
        self._options, self._is_signed = config.stages[SECURE], config.signature is not None

    def attempt(self, terms: Terms) -> Outcome:
        layout, outcome = _layout(terms), Outcome()
        aggregator = self._aggregator(terms, layout)
        try:
            while (phase := aggregator.phase) is not None:
                outcome.is_spent = phase == "unmask"
                failures = self._ask(aggregator, layout, terms.activity)
                outcome.dropped |= failures
                if any(failure.code == OTHER_SUM for failure in failures.values()):
                    outcome.is_refused = True
                    return outcome
                aggregator.close_phase()
                if phase == "mask":
                    if not self._will_do(aggregator.survivors, terms, layout):
                        return outcome
                    self.journal.add(terms.round, sorted(layout.parts), aggregator.survivors)
        except TooFewDevices:
            return outcome
        try:
            sums, change = layout.decode(aggregator.total())
        except OverflowError:
            raise wrong_sum(terms.activity) from None
        mean = changed(terms.current.weights, change, terms.current.manifest) if change else None
        return Outcome(
            {name: why for name, why in outcome.dropped.items() if name not in aggregator.survivors}, sums, mean
        )

    def _aggregator(self, terms: Terms, layout: Layout) -> Aggregator:
        names = next(iter(terms.offers.values()))
        if len(names) > MOST_DEVICES:
            problem = f"a secure sum holds at most {MOST_DEVICES:,} devices, and the run has {len(names):,}"
            raise InputError(problem, "Use fewer devices.")
        session = Session(
            run=self._config.run_id,
            round=terms.round,
            purpose=layout.purpose,
            attempt=secrets.token_hex(8),
            model=layout.bound_to(model_digest(as_bytes(terms.current.weights), self._exchange.input_digests)),
            min_devices=self._options["min_devices"],
        )
        return Aggregator(session, names, layout.length, self._is_signed)

    def _ask(self, aggregator: Aggregator, layout: Layout, activity: str) -> dict[str, Failure]:
        """Ask for one phase, and return why devices dropped out of it."""
        common: dict[str, Any] = {"phase": aggregator.phase, "session": aggregator.session.model_dump()}
        limit = self._config.settings.deadline
        if aggregator.phase == "mask":
            common |= {"layout": layout.model_dump(), "size": layout.size}
        else:
            limit = min(limit, PHASE_LIMIT + FOR_EACH_DEVICE * len(aggregator.asked))
        requests = {
            name: Request(
                secure_sum=SumPhase(device=name, message=aggregator.message_for(name), **common),
                stages={SECURE: self._options},
            )
            for name in aggregator.asked
        }
        replies = self._exchange.ask(requests, limit, f"{activity}: summing")
        return {name: why for name, reply in replies if (why := _receive(aggregator, layout, name, reply))}

    def _will_do(self, survivors: list[str], terms: Terms, layout: Layout) -> bool:
        """Whether to unmask the sum of these devices. After that, the round can have no other."""
        earlier = {self.journal.members(terms.round, part) for part in layout.parts}
        weight = sum(terms.mean_weights[name] for name in survivors) if terms.mean_weights else layout.divisor
        is_allowed = earlier <= {None, frozenset(survivors)}
        return is_allowed and len(survivors) >= terms.minimum and weight >= LEAST_SHARE * layout.divisor


def wrong_sum(activity: str) -> MeadowError:
    problem = f"{activity}: the secure sum does not match the examples that the devices reported"
    return MeadowError(problem, "A device is faulty, or its data has changed. Carry on with --resume.", "wrong_sum")


def _layout(terms: Terms) -> Layout:
    parts = {part: common_shapes([each.shapes for each in offers.values()]) for part, offers in terms.offers.items()}
    if "train" not in parts:
        return Layout(parts=parts)
    trainable = trainable_count(terms.current.manifest)
    return Layout(
        parts=parts,
        trainable=trainable,
        statistics=len(terms.current.weights) - trainable,
        divisor=sum(weight for _, weight in sorted(terms.mean_weights.items())),
        is_large=any(each.is_large for each in terms.offers["train"].values()),
        steps_before=terms.current.line.get("steps", 0),
    )


def _receive(aggregator: Aggregator, layout: Layout, name: str, reply: Packet | Failure) -> Failure | None:
    if isinstance(answer := read_part(reply, "secure_sum", RootModel[dict[str, Any]]), Failure):
        late = Failure("late", f"it did not answer in the phase {aggregator.phase} of the secure sum")
        return late if answer.code == "late" and aggregator.phase != "mask" else answer
    assert isinstance(reply, Packet)
    try:
        aggregator.receive(name, answer.root, layout.unpack(reply.blobs.get(VECTOR, b"")))
    except BadReply as error:
        return Failure("rejected", str(error))
    return None

"""The released `Exchange` and `Members`, over today's `Exchange`, `Devices` and `Admission`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, cast

from meadow.data.description import Description
from meadow.data.schema import Schema
from meadow.protocol.pacing import Pace
from meadow.protocol.requests import Request
from meadow.rounds import exchange, participants
from meadow.rounds.admission import Admission
from meadow.rounds.data_plan import DataPlan
from meadow.rounds.link import Link
from meadow.runs.history import Progress
from meadow.settings import Training
from meadow.trainer.wire import Packet

UNUSED: Any = None  # for an argument that only the overridden method reads


class Exchange(exchange.Exchange):
    def __init__(
        self, link: Link, inputs: exchange.RunInputs, header_for: Callable[[str], dict[str, Any]], progress: Progress
    ) -> None:
        super().__init__(link, inputs, UNUSED, UNUSED, progress)
        self._header_for = header_for

    def ask(
        self, requests: Mapping[str, Packet | Request], limit: float, activity: str | None, whole_weights: bytes = b""
    ) -> exchange.Replies:
        packets = {name: each if isinstance(each, Packet) else self._encode(each) for name, each in requests.items()}
        return self._ask(packets, limit, activity, whole_weights)

    def _context(self, name: str, asked: list[str], limit: float, pace: Pace) -> dict[str, Any]:
        return self._header_for(name) | {"inputs": self._inputs.digests, "limit": limit, "pace": pace}


@dataclass(frozen=True)
class _Admission(Admission):
    def _record(self, admitted: dict[str, Description]) -> None:
        cast(Members, self.devices).on_admitted(admitted)


class Members(participants.Devices):
    def __init__(
        self,
        link: Link,
        exchange: Exchange,
        settings: Training,
        progress: Progress,
        plan: DataPlan,
        schema: Schema | None,
        on_admitted: Callable[[dict[str, Description]], None],
    ) -> None:
        super().__init__(link, progress)
        self._parts, self._is_resumed = (exchange, settings, progress, plan), schema is not None
        self._trial: Request | None = None
        self.schema, self.under_way, self.on_admitted = schema, False, on_admitted

    def gather(self) -> None:
        self._admission().gather()

    def require(self, trial: Packet) -> None:
        self._trial = Request(**trial.header, blobs=trial.blobs)
        self._admission().try_the_model()

    def admit(self, names: list[str]) -> dict[str, float]:
        return self._admission().admit(names)

    def ask_if_cool(self, names: list[str]) -> None:
        self._admission().ask_if_cool(names)

    def ready(self, admission: participants.Admits | None = None) -> dict[str, Description]:
        return super().ready(admission or self)

    def _admission(self) -> Admission:
        parts = (*self._parts, self.schema, self._is_resumed, self._trial)
        return _Admission(UNUSED, self, *parts, under_way=self.under_way)

"""Adds up what each device's requests have cost since the last round ended."""

from contextlib import suppress
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, ValidationError

from meadow.protocol.replies import Failure
from meadow.trainer.wire import Packet

Amount = Annotated[float, Field(ge=0, lt=1e15)]
Bytes = Annotated[int, Field(ge=0, lt=1e15)]
Share = Annotated[float, Field(ge=0, le=1)]
Phase = Literal["receiving", "preparing", "evaluating", "training", "sending"]
Flag = Literal["undervoltage", "frequency_cap", "throttled", "soft_temperature_limit"]

SUMMED = ("bytes_received", "bytes_sent", "energy_joules")
HIGHEST = ("peak_memory_bytes", "temperature_c")


class Telemetry(BaseModel):
    seconds: dict[Phase, Amount]
    examples_per_second: Amount | None = None
    bytes_received: Bytes | None = None
    bytes_sent: Bytes | None = None
    peak_memory_bytes: Bytes | None = None
    cpu_load: Share | None = None
    gpu_load: Share | None = None
    temperature_c: Annotated[float, Field(gt=-256, lt=1000)] | None = None
    throttled: Annotated[list[Flag], Field(max_length=4)] | None = None
    energy_joules: Amount | None = None


class Meter:
    def __init__(self) -> None:
        self._costs: dict[str, dict[str, Any]] = {}

    def add(self, name: str, reply: Packet | Failure) -> None:
        if isinstance(reply, Packet) and "telemetry" in reply.header:
            with suppress(ValidationError):  # a broken sensor is no reason to lose an update
                cost = Telemetry.model_validate(reply.header["telemetry"]).model_dump(exclude_none=True)
                self._costs[name] = _together(self._costs[name], cost) if name in self._costs else cost

    def charge(self, line: dict[str, Any]) -> dict[str, Any]:
        """The line, with these costs in it. Whatever else its seconds went on, a device spent waiting."""
        costs, self._costs, devices = self._costs, {}, {}
        for name, device in line["devices"].items():
            parts = [part for part in (device.get("telemetry"), costs.get(name)) if part]
            if parts:
                cost = _together(*parts) if len(parts) == 2 else parts[0]
                busy = {phase: spent for phase, spent in cost["seconds"].items() if phase != "waiting"}
                seconds = busy | {"waiting": max(0, line["seconds"] - sum(busy.values()))}
                device = device | {"telemetry": _rounded(cost | {"seconds": _rounded(seconds)})}
            devices[name] = device
        return line | {"devices": devices}


def _together(first: dict[str, Any], second: dict[str, Any]) -> dict[str, Any]:
    """Loads are those of the request that trained, or else of the later one."""
    cost = second | first if "training" in first["seconds"] else first | second
    for name in first.keys() & second.keys():
        one, other = first[name], second[name]
        if name in SUMMED:
            cost[name] = one + other
        elif name in HIGHEST:
            cost[name] = max(one, other)
        elif name == "throttled":
            cost[name] = sorted({*one, *other})
        elif name == "seconds":
            cost[name] = {phase: one.get(phase, 0) + other.get(phase, 0) for phase in one | other}
    return cost


def _rounded(figures: dict[str, Any]) -> dict[str, Any]:
    return {name: round(value, 3) if isinstance(value, float) else value for name, value in figures.items()}

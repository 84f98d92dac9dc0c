"""What a device reports of a request's cost."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

Amount = Annotated[float, Field(ge=0, lt=1e15)]
Bytes = Annotated[int, Field(ge=0, lt=1e15)]
Share = Annotated[float, Field(ge=0, le=1)]
Phase = Literal["receiving", "preparing", "evaluating", "training", "sending"]
Flag = Literal["undervoltage", "frequency_cap", "throttled", "soft_temperature_limit"]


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

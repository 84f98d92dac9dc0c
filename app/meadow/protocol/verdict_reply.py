"""Reads a device's reply to a `measure` that asks for verdicts. It holds no score and no sum."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

from meadow.protocol.replies import Failure, Tally, read_part
from meadow.trainer.wire import Packet

VERDICTS_ONLY = "verdicts_only"  # the code with which a device refuses to send scores

Grade = Literal["clearly_better", "better", "maybe_better", "same", "maybe_worse", "worse", "clearly_worse"]
NoGrade = Literal["too_few", "undefined"]


class DeviceVerdict(BaseModel):
    """How one model compares with another on one device."""

    grade: Grade | NoGrade
    less_margin: Grade | NoGrade  # the same, after the margin is taken off the gain
    much_worse: bool = False


class Judged(BaseModel):
    examples: Annotated[Tally, Field(ge=1)]  # that all the models held out
    verdicts: list[DeviceVerdict]  # for each pair
    lacks: list[int] = []  # the models whose personal weights the device lacks
    unknown: Literal["no_record", "nothing_newer"] | None = None  # why a model may have trained on the examples


def read_judged(reply: Packet | Failure, pairs: int) -> Judged | Failure:
    found = read_part(reply, "measure", Judged)
    if isinstance(found, Failure) or len(found.verdicts) == pairs:
        return found
    return Failure("rejected", "its verdicts do not fit the request", "Run fleet deploy.")

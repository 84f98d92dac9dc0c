"""Reads a device's reply. Nothing in it is believed until it has been checked."""

import math
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import AfterValidator, BaseModel, Field, ValidationError

from meadow.data import limits
from meadow.data.description import Description
from meadow.protocol.requests import UPGRADE
from meadow.text import printable
from meadow.trainer.wire import Packet

DIVERGED = "Lower training.learning_rate, and check that the data is scaled."
MOST_METRICS = 1000  # each of several targets has its own
LARGEST = float(np.finfo(np.float32).max)


def _safe_to_print(text: str) -> str:
    """Clean a device's text. Nearly all is clean already, and a large fleet sends thousands of names a round."""
    return text if len(text) < 1000 and text.isprintable() else printable(text)


Text = Annotated[str, AfterValidator(_safe_to_print)]
Tally = Annotated[int, Field(ge=0, le=limits.EXAMPLES)]
Metrics = dict[str, Any]  # a number, or a list of them
Side = Annotated[int, Field(ge=1)]


@dataclass(frozen=True)
class Failure:
    """Why a device took no part."""

    code: str
    reason: str
    hint: str = ""

    def to_json(self) -> dict[str, str]:
        return {"left_out": self.code, "reason": self.reason, "hint": self.hint}


class TrainerState(BaseModel):
    pid: int
    tensorflow: Text = ""
    pytorch: Annotated[Text | None, Field(exclude_if=lambda version: version is None)] = None
    numpy: Annotated[Text | None, Field(exclude_if=lambda version: version is None)] = None  # on a light device
    # Only Meadow 0.2 counts these. Stored lines keep their keys.
    data_loads: int = 0
    traces: Annotated[dict[Text, int], Field(max_length=8)] = {"train": 0, "evaluate": 0}


class BaselineSums(BaseModel):
    count: Annotated[int, Field(ge=1, lt=2**53)]
    right: float | None = None
    error: float | None = None
    predicted: Annotated[list[list[float]], Field(max_length=1000)] = []
    columns: Annotated[list[Annotated[list[float], Field(min_length=1)]], Field(min_length=1, max_length=1000)]
    absolute_error: float = 0  # this and the next two are a forecast's
    same_as_now_error: float = 0
    same_as_now_absolute_error: float = 0


class SumsByTarget(BaseModel):
    outputs: Annotated[dict[Text, BaselineSums], Field(min_length=1, max_length=MOST_METRICS)]


class FrontState(BaseModel):
    """Whether a device caches the outputs of the model's frozen layers, and if not, why."""

    cached: bool
    reason: Text | None = None
    hint: Annotated[Text, Field(exclude=True)] = ""


class Figures(BaseModel):
    examples: Annotated[int, Field(strict=True, lt=2**53)]
    metrics: Annotated[dict[Text, float], Field(max_length=MOST_METRICS)]
    seconds: Annotated[float, Field(ge=0, allow_inf_nan=False)]
    done: Annotated[float, Field(gt=0, le=1)] | None = None  # under a time budget, the share of its steps
    stopped_by: Literal["outside_hours", "too_hot"] | None = None  # the device's limit that ended the training
    computed_on: Text
    trainer: TrainerState
    front: FrontState | None = None  # only for a model with frozen layers that are worth caching
    confusion: Annotated[list[tuple[Tally, Tally, Tally]], Field(exclude=True)] = []  # true, predicted, how often
    steps: Annotated[int, Field(ge=0, lt=2**40)] | None = None  # of the optimizer, where it has a schedule
    vectors: Annotated[dict[Text, list[float]], Field(max_length=MOST_METRICS, exclude=True)] = {}
    means: Annotated[dict[Text, tuple[float, float]], Field(max_length=MOST_METRICS, exclude=True)] = {}  # total, count
    states: Annotated[dict[Text, dict[Text, list[float]]], Field(max_length=MOST_METRICS, exclude=True)] = {}
    baseline: Annotated[BaselineSums | SumsByTarget | None, Field(exclude=True)] = None

    @property
    def all_metrics(self) -> Metrics:
        return {**self.metrics, **self.vectors}

    def to_json(self) -> dict[str, Any]:
        """Return the device's entry in the round's line."""
        return self.model_dump(exclude_none=True) | {"metrics": self.all_metrics}


class Passed(BaseModel):
    pass


class ReportedError(BaseModel):
    code: Text
    message: Text
    hint: Text


class Pending(BaseModel):
    """The data is not ready yet. If `image_shapes` is given, the device waits for the run to choose a shape."""

    done: Annotated[float, Field(ge=0, le=1)] = 0
    image_shapes: Annotated[list[tuple[Side, Side, Literal[1, 3]]], Field(max_length=200)] | None = None


@dataclass(frozen=True)
class Result:
    figures: Figures
    weights: NDArray[np.floating] | None = None


Part = TypeVar("Part", bound=BaseModel)


def read_description(reply: Packet | Failure) -> Description | Pending | Failure:
    if isinstance(reply, Packet) and "pending" in reply.header:
        return read_part(reply, "pending", Pending)
    return read_part(reply, "describe", Description)


def read_trial(reply: Packet | Failure) -> Failure | None:
    answer = read_part(reply, "fingerprint", Passed)
    return answer if isinstance(answer, Failure) else None


def read_evaluation(reply: Packet | Failure, part: str = "evaluate") -> Result | Failure:
    figures = _read_figures(reply, part)
    return figures if isinstance(figures, Failure) else Result(figures)


def read_update(reply: Packet | Failure, size: int) -> Result | Failure:
    """Check a training reply. `size` is the number of weights that the model sends."""
    figures = _read_figures(reply, "train")
    if isinstance(figures, Failure):
        return figures
    assert isinstance(reply, Packet)
    blob = reply.blobs.get("weights", b"")
    if len(blob) != 4 * size:
        return Failure("rejected", f"its update has the wrong shape: {len(blob) / 4:g} weights, not {size}")
    weights = np.frombuffer(blob, "<f4")
    if not all_finite(weights):
        return Failure("rejected", "its weights hold NaN or infinity", DIVERGED)
    return Result(figures, weights)


def all_finite(weights: NDArray[np.floating]) -> bool:
    """Look at the extremes, which a NaN spoils too. That needs no array of flags."""
    return math.isfinite(weights.min(initial=0)) and math.isfinite(weights.max(initial=0))


def _read_figures(reply: Packet | Failure, part: str) -> Figures | Failure:
    figures = read_part(reply, part, Figures)
    if isinstance(figures, Failure):
        return figures
    if figures.examples < 1:
        return Failure("rejected", "it used no examples", "Check its data.")
    if not abs(figures.metrics.get("loss", 0)) <= LARGEST:
        return Failure("rejected", "its loss is NaN or infinite", DIVERGED)
    # Other metrics can be undefined on a device's data, as precision is where nothing was positive.
    figures.metrics, figures.vectors = finite(figures.metrics), finite(figures.vectors)
    return figures


def finite(metrics: Metrics) -> Metrics:
    return {name: value for name, value in metrics.items() if (np.abs(value) <= LARGEST).all()}


def read_part(reply: Packet | Failure, part: str, form: type[Part]) -> Part | Failure:
    if isinstance(reply, Failure):
        return Failure(reply.code, printable(reply.reason), reply.hint)
    header: dict[str, Any] = reply.header
    if not header:  # how Meadow 0.2 answers a request that is marked WITH_NEEDS
        return Failure("version", "its Meadow is too old for what the run needs", UPGRADE)
    try:
        if part not in header and "error" in header:
            error = ReportedError.model_validate(header["error"])
            return Failure(error.code, error.message, error.hint)
        return form.model_validate(header.get(part))
    except ValidationError as invalid:
        first = invalid.errors()[0]
        where = ".".join(map(str, (part, *first["loc"])))
        return Failure("rejected", printable(f"its reply is malformed: {where}: {first['msg']}"))

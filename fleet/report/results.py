"""The shapes of what a run stores beside its rounds, against which the report checks each file."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field, FiniteFloat, NonNegativeInt

from fleet.report.metrics import single_values

Scores = Annotated[dict[str, FiniteFloat], BeforeValidator(single_values)]


class Pair(BaseModel):
    model: FiniteFloat
    trivial: FiniteFloat


class Output(Pair):
    """The model's score beside a trivial model's."""

    metric: Literal["accuracy", "rmse", "mae", "relative_error"]
    never_predicted: list[NonNegativeInt] = []
    rmse: Pair | None = None  # a forecast's, whose `metric` is mae


class Holding(BaseModel):
    train: NonNegativeInt | None = None
    test: NonNegativeInt | None = None
    labels: list[tuple[int | str, NonNegativeInt]] | None = None
    train_labels: list[tuple[int | str, NonNegativeInt]] | None = None


class Baseline(Output):
    round: int
    trivial_kind: Literal["same_as_now"] | None = None
    outputs: dict[str, Output] = Field(default_factory=dict)  # of a forecast, or of several targets


class Confusion(BaseModel):
    round: int
    cells: list[tuple[NonNegativeInt, NonNegativeInt, NonNegativeInt]]  # true, predicted, count
    spare: list[tuple[NonNegativeInt, NonNegativeInt]] = []  # true class and count, where an unused output won


class Alone(BaseModel):
    rounds: int | None = None
    alone: Scores = {}
    federated: Scores = {}
    left_out: str | None = None
    reason: str = ""
    hint: str = ""


class Detection(BaseModel):
    """A threshold, and how it did on some test data. A rate is None where the labels for it are lacking."""

    threshold: FiniteFloat
    set_on: NonNegativeInt
    normal: NonNegativeInt
    anomalous: NonNegativeInt
    unlabelled: NonNegativeInt
    flagged: NonNegativeInt
    false_alarms: FiniteFloat | None = None
    recall: FiniteFloat | None = None
    auc: FiniteFloat | None = None

    @property
    def flagged_unlabelled(self) -> float | None:
        """The share of the unlabelled examples that score above the threshold."""
        labelled = round((self.false_alarms or 0) * self.normal) + round((self.recall or 0) * self.anomalous)
        return (self.flagged - labelled) / self.unlabelled if self.unlabelled else None


class Anomalies(Detection):
    asked: FiniteFloat
    devices: dict[str, Detection]
    server: Detection | None = None
    left_out: dict[str, dict[str, Any]] = {}  # by device, why it sent no scores


class Personal(BaseModel):
    """One device's choice of model, with the scores on its test data."""

    chosen: Literal["shared", "personal"] | None = None  # None if the device was left out, or does not say
    withheld: Literal["privacy", "secure_aggregation"] | None = None  # the setting that keeps its figures there
    shared: Scores = {}
    personal: Scores = {}
    alone: Scores = {}
    examples: NonNegativeInt | None = None
    left_out: str | None = None
    reason: str = ""
    hint: str = ""

    @property
    def final(self) -> dict[str, float]:
        """The scores of the model that the device ends up with."""
        return self.personal if self.chosen == "personal" else self.shared


class DeviceLimits(BaseModel):
    hours: str | None = None
    timezone: str | None = None
    cpus: NonNegativeInt | None = None
    temperature: FiniteFloat | None = None


class Drift(BaseModel):
    """How one column or class of a device's data differs from what the earlier run learned."""

    kind: str
    name: Annotated[str, BeforeValidator(str)]  # a class may be a number
    text: str

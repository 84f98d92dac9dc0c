"""The `training:` section, which drives every kind of run."""

import json
import math
import re
from functools import partial
from operator import is_
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    field_validator,
    model_validator,
)

from meadow.frameworks import TENSORFLOW, FrameworkName
from meadow.strategies.catalogue import check_built_in

AUTO = "auto"  # the built-in model that suits the job
BUILT_IN_MODELS = (AUTO, "cnn", "mlp", "logistic", "conv1d", "autoencoder", "audio")
SAVED_MODELS = (".keras", ".json", ".h5")
# What a device's own `training:` may change. The rest must be the same for all.
PER_DEVICE = ("epochs", "batch_size", "learning_rate", "evaluate_steps", "gpu", "gpus", "gpu_memory_mb", "xla")
# The keys that Meadow 0.2 lacks, with the values that do what it did.
AS_IN_0_2 = {
    **{"missing": "drop", "subfolders": False, "encoding": "utf-8", "time": "none", "max_gap": None},
    **{"false_alarms": 0.01, "threshold": "fleet", "horizon": None, "sample_rate": 16000, "clip_length": 1.0},
    **{"class_weight": None, "patience": None, "personalize": False},
}
MOST_LABELS = 30  # label columns
SHORTEST_FORECAST_WINDOW = 16  # rows
SWITCHED = {True: "int8", "on": "int8", False: "none", "off": "none", "float32": "none", None: "none"}
SECONDS_IN = {"s": 1, "m": 60, "h": 3600, "d": 86400}
BUDGET_OF_DEADLINE = 0.8
SAMPLING_RATE = 0.1  # of a private run that names neither a rate nor a batch size


def _seconds(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if not re.fullmatch(r"(\d+(\.\d+)? ?[smhd] ?)+", value):
        raise ValueError("should be a duration, such as 90s, 10m or 1h30m")
    return sum(float(amount) * SECONDS_IN[unit] for amount, unit in re.findall(r"([\d.]+) ?([smhd])", value))


def _or_schedule(kind: Any) -> BeforeValidator:
    """Accept a value or a schedule of values. pydantic's own union would report a mistake once for each form."""
    adapter: TypeAdapter[Any] = TypeAdapter(kind)

    def check(value: Any) -> Any:
        try:
            return adapter.validate_python(value)
        except ValidationError as error:
            raise ValueError(error.errors()[0]["msg"]) from None

    def validate(value: Any) -> Any:
        if not isinstance(value, dict):
            return check(value)
        if not all(re.fullmatch(r"[1-9]\d*", str(start)) for start in value) or "1" not in map(str, value):
            raise ValueError("should be a schedule by round that starts at round 1, such as {1: 1, 5: 2}")
        return {int(start): check(entry) for start, entry in value.items()}

    return BeforeValidator(validate)


def _or_else(rule: str) -> WrapValidator:
    """Give a union one error message, in place of one for each of its types."""

    def validate(value: Any, check: ValidatorFunctionWrapHandler) -> Any:
        try:
            return check(value)
        except ValidationError:
            raise ValueError(rule) from None

    return WrapValidator(validate)


def _text_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        raise ValueError("should be an encoding that Python knows, such as utf-8, cp1252 or utf-16") from None
    return name


def _one_or_several(names: list[str]) -> str | list[str]:
    if not 0 < len(names) <= MOST_LABELS or len({name.casefold() for name in names}) < len(names):
        raise ValueError(f"should name 1 to {MOST_LABELS} columns, each once")
    return names if len(names) > 1 else names[0]


def _class_name(name: Any) -> Any:
    """Return a class as text. YAML reads the keys 1 and true as a number and a boolean."""
    return str(name).lower() if isinstance(name, int) else name


def _named(value: Any) -> Any:
    return {"name": value} if isinstance(value, str) else value


Count = Annotated[int, Field(strict=True, ge=1)]
Positive = Annotated[float, Field(strict=True, gt=0, allow_inf_nan=False)]
Duration = Annotated[Positive, Field(le=365 * SECONDS_IN["d"]), BeforeValidator(_seconds)]
Text = Annotated[str, Field(min_length=1)]
Name = Annotated[Text, BeforeValidator(lambda name: str(name) if type(name) is int else name)]
Names = Annotated[list[Name], BeforeValidator(lambda one: one if isinstance(one, list | tuple) else [one])]
Labels = Annotated[
    str | list[str],
    BeforeValidator(TypeAdapter(Annotated[Names, AfterValidator(_one_or_several)]).validate_python),
]
ClassWeight = Annotated[
    Literal["balanced"] | Annotated[dict[Annotated[Text, BeforeValidator(_class_name)], Positive], Field(min_length=1)],
    _or_else("should be balanced, or a weight above 0 for each class, such as {fault: 10}"),
]
Size = Annotated[tuple[Count, Count], BeforeValidator(lambda side: (side, side) if type(side) is int else side)]
BatchSize = Annotated[Count | Literal["full"], _or_else("should be a whole number of 1 or more, or full")]
Gpus = Annotated[
    Literal["all"] | Annotated[list[Annotated[int, Field(strict=True, ge=0)]], Field(min_length=1)],
    _or_else("should be all, or a list of GPU numbers such as [0, 1]"),
    AfterValidator(lambda gpus: gpus if gpus == "all" else list(dict.fromkeys(gpus))),
]
Compression = Annotated[
    Literal["none", "float16", "int8", "sparse"],
    BeforeValidator(lambda kind: SWITCHED.get(kind, kind) if isinstance(kind, bool | str | None) else kind),
]
GpuUse = Literal["auto", "required", "off"]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class WithArguments(BaseModel):
    model_config = ConfigDict(extra="allow", frozen=True)

    @model_validator(mode="after")
    def _can_be_stored(self) -> Self:
        """Refuse arguments that are not JSON, since a run stores its settings as JSON."""
        for key, value in (self.model_extra or {}).items():
            try:
                json.dumps(value, allow_nan=False)
            except (TypeError, ValueError):
                raise ValueError(f"should have only text, finite numbers, true or false in {key}") from None
        return self


class Optimizer(WithArguments):
    """An optimizer's name, with any of its arguments."""

    name: Text


class Strategy(WithArguments):
    """A built-in strategy's name, or FILE.py:CLASS, with any of its arguments."""

    name: Text = "fedavg"

    @property
    def options(self) -> dict[str, Any]:
        return dict(self.model_extra or {})

    @property
    def own(self) -> tuple[str, str] | None:
        """The file and the class, if the strategy is the user's own."""
        found = re.fullmatch(r"(.+\.py):(\w+)", self.name)
        return (found[1], found[2]) if found else None

    @model_validator(mode="after")
    def _can_be_made(self) -> Self:
        if not self.own:
            check_built_in(self.name, self.options)
        return self


class Partition(Section):
    scheme: Literal["iid", "dirichlet", "shards", "natural"] = "iid"
    alpha: Positive = 0.5
    labels: Count = 2
    column: Name | None = None
    by: Annotated[Literal["file", "folder"] | None, Field(exclude_if=lambda by: by is None)] = None  # 0.2 lacks it
    sizes: Literal["equal", "power_law"] = "equal"
    exponent: Annotated[Positive, Field(le=10)] = 1.0

    @model_validator(mode="before")
    @classmethod
    def _spelled_out(cls, given: Any) -> Any:
        given = {"scheme": given} if isinstance(given, str) else given
        is_short = isinstance(given, dict) and given.get("scheme") == "power_law"
        return given | {"scheme": "iid", "sizes": "power_law"} if is_short else given

    @model_validator(mode="after")
    def _has_no_idle_key(self) -> Self:
        used = {
            "alpha": self.scheme == "dirichlet",
            "labels": self.scheme == "shards",
            "column": self.scheme == "natural" and not self.by,
            "by": self.scheme == "natural",
        }
        for key, is_used in (used | {"sizes": self.scheme != "natural", "exponent": self.sizes == "power_law"}).items():
            if not is_used and getattr(self, key) != Partition.model_fields[key].default:
                raise ValueError(f"should leave out {key}, which has no effect with its other keys")
        return self


IF_SET = Field(exclude_if=partial(is_, None))  # an older Meadow can then open a run that does not use the key


def _different(names: list[Any]) -> list[Any]:
    if len(set(map(str, names))) < len(names):
        raise ValueError("should name each one once")
    return names if all(isinstance(name, int) for name in names) else list(map(str, names))


Finite = Annotated[float, Field(strict=True, allow_inf_nan=False)]
Declared = Annotated[
    list[Annotated[int, Field(strict=True)] | Annotated[str, Field(strict=True)]],
    Field(min_length=1, max_length=10_000),
    _or_else('should be a list of names or whole numbers. Put words such as "yes" and "off" in quotes'),
    AfterValidator(_different),
]


class DeclaredColumn(Section):
    """What the user states of a table's column, so that no device need describe it."""

    categories: Annotated[Declared | None, IF_SET] = None
    mean: Annotated[Finite | None, IF_SET] = None
    deviation: Annotated[Positive | None, IF_SET] = None
    range: Annotated[tuple[Finite, Finite] | None, IF_SET] = None

    @model_validator(mode="after")
    def _has_one_form(self) -> Self:
        if set(self.model_dump()) not in ({"categories"}, {"mean", "deviation"}, {"range"}):
            raise ValueError("should have categories, or a mean and a deviation, or a range")
        if self.range and self.range[0] >= self.range[1]:
            raise ValueError("should have a range from low to high, such as [0, 100]")
        return self


class Privacy(Section):
    """Differential privacy for each training example."""

    epsilon: Positive
    delta: Annotated[float, Field(strict=True, gt=0, lt=1)] = 1e-5
    clip: Annotated[Positive, Field(ge=1e-6, le=1e6)] = 1.0  # the largest norm of one example's gradient
    sampling_rate: Annotated[float, Field(strict=True, ge=1e-6, le=1)] | None = None  # None: from `batch_size`
    # Several targets have their classes by name.
    classes: Annotated[
        Declared | dict[Name, Declared] | None,
        _or_else('should be a list of names or whole numbers, or one for each target. Put "yes" and "no" in quotes'),
        IF_SET,
    ] = None
    columns: Annotated[dict[Name, DeclaredColumn] | None, IF_SET] = None


class SecureAggregation(Section):
    min_devices: Annotated[int, Field(strict=True, ge=3)] = 3  # from a sum of two, each device learns the other


def _switched_on(given: Any) -> Any:
    return {} if given is True else None if given is False else given


class Training(Section):
    # A copy of fleet.yaml's own key, for the run's record. Meadow 0.2 lacks it.
    framework: Annotated[FrameworkName, Field(exclude_if=TENSORFLOW.__eq__)] = TENSORFLOW
    model: Text = AUTO
    loss: Text | None = None
    metrics: Annotated[list[Text] | None, BeforeValidator(lambda one: [one] if isinstance(one, str) else one)] = None

    data: Text = "sample"
    partition: Partition = Partition()
    holdout: Annotated[float, Field(strict=True, gt=0, lt=1)] = 0.2
    scale: Literal["auto", "none"] = "auto"
    target: Literal["auto", "classes", "values", "labels", "anomalies"] = "auto"
    label: Labels | None = None
    horizon: Count | None = None
    false_alarms: Annotated[float, Field(strict=True, gt=0, lt=1)] = 0.01
    threshold: Literal["fleet", "device"] = "fleet"
    class_weight: ClassWeight | None = None
    inputs: Names = []
    ignore: Names = []
    categorical: Names = []
    decimal: Literal["point", "comma"] | None = None
    encoding: Annotated[Text, AfterValidator(_text_encoding)] = "utf-8"
    subfolders: bool = True
    missing: Literal["fill", "drop"] = "fill"
    time: Name = "auto"  # or none, or a column
    max_gap: Annotated[Positive, BeforeValidator(_seconds)] | None = None
    window: Count | None = None
    stride: Count = 1
    image_size: Size | None = None
    sample_rate: Annotated[int, Field(strict=True, ge=4000, le=192_000)] = 16000
    clip_length: Annotated[Duration, Field(ge=0.1, le=60)] = 1.0
    prepare_limit: Duration = 3600.0

    rounds: Count = 10
    patience: Count | None = None
    epochs: Annotated[int | dict[int, int], _or_schedule(Count)] = 1
    batch_size: Annotated[int | str | dict[int, int | str], _or_schedule(BatchSize)] = 32
    optimizer: Annotated[Optimizer | None, BeforeValidator(_named)] = None
    learning_rate: Annotated[float | dict[int, float | None] | None, _or_schedule(Positive | None)] = None
    evaluate_steps: Annotated[int | dict[int, int | None] | None, _or_schedule(Count | None)] = None
    strategy: Annotated[Strategy, BeforeValidator(_named)] = Strategy()
    seed: Annotated[int, Field(strict=True, ge=0)] = 0

    fraction: Annotated[float, Field(strict=True, gt=0, le=1)] = 1.0
    evaluate_fraction: Annotated[float, Field(strict=True, ge=0, le=1)] = 1.0
    min_devices: Count = 1
    min_evaluate_devices: Count = 1
    max_evaluate_devices: Count = 300
    min_start_devices: Count = 1
    evaluate_every: Count = 5
    compare_local: bool = False
    personalize: bool = False

    privacy: Annotated[Privacy | None, IF_SET] = None
    secure_aggregation: Annotated[SecureAggregation | None, BeforeValidator(_switched_on), IF_SET] = None

    compression: Compression = "none"
    deadline: Duration = 600.0
    time_budget: Duration | None = None
    grace: Duration = 60.0
    wait_limit: Duration = 1800.0
    keep_checkpoints: Annotated[int, Field(strict=True, ge=2)] = 3

    gpu: Annotated[GpuUse | None, BeforeValidator(lambda use: "off" if use is False else use)] = None  # None: by board
    gpus: Gpus | None = None  # None: the first
    gpu_memory_mb: Count | None = None
    xla: bool = False

    @model_validator(mode="before")
    @classmethod
    def _with_a_sampling_rate(cls, given: Any) -> Any:
        """Only the first validation can tell that `batch_size` was left out: a stored run has every key."""
        if isinstance(given, dict) and isinstance(given.get("privacy"), dict) and "batch_size" not in given:
            return given | {"privacy": {"sampling_rate": SAMPLING_RATE} | given["privacy"]}
        return given

    @field_validator("model")
    @classmethod
    def _is_of_a_known_kind(cls, model: str) -> str:
        if model not in BUILT_IN_MODELS and not model.endswith((".py", *SAVED_MODELS)):
            raise ValueError(
                f"should be {', '.join(BUILT_IN_MODELS)}, a .py file with build_model, or a .keras, .h5 or .json file"
            )
        return model

    @field_validator("learning_rate")
    @classmethod
    def _has_no_gaps(cls, rate: Any) -> Any:
        if isinstance(rate, dict) and None in rate.values():
            raise ValueError("should have a number for every round that the schedule names")
        return rate

    @field_validator("time_budget")
    @classmethod
    def _leaves_time_to_answer(cls, budget: float | None, others: ValidationInfo) -> float | None:
        if budget and budget > (most := BUDGET_OF_DEADLINE * others.data.get("deadline", math.inf)):
            raise ValueError(f"should be at most {most:g} s, to leave time to answer. Or raise training.deadline")
        return budget

    def overridden(self, changes: dict[str, Any]) -> "Training":
        if self.privacy and "batch_size" in changes:  # a device's own batch size outranks the run's sampling rate
            changes = {"privacy": self.privacy.model_dump() | {"sampling_rate": None}} | changes
        return Training.model_validate(self.model_dump() | changes) if changes else self

    @property
    def labels(self) -> list[str]:
        """The label columns that are named."""
        return [self.label] if isinstance(self.label, str) else self.label or []

    @property
    def window_rows(self) -> int | None:
        """The rows in an example. A forecast without a `window` looks back twice as far as it looks ahead."""
        return self.window or (self.horizon and max(2 * self.horizon, SHORTEST_FORECAST_WINDOW))

    @property
    def first_learning_rate(self) -> float | None:
        return self.learning_rate[1] if isinstance(self.learning_rate, dict) else self.learning_rate

    @property
    def gpu_options(self) -> dict[str, Any]:
        """The GPU settings, as a trainer takes them."""
        return {"gpu": self.gpu, "gpus": self.gpus, "memory_mb": self.gpu_memory_mb, "xla": self.xla}

    @property
    def devices_needed_to_train(self) -> int:
        return max(self.min_devices, self.secure_aggregation.min_devices if self.secure_aggregation else 0)

    @property
    def devices_needed_to_evaluate(self) -> int:
        needed = max(self.min_evaluate_devices, self.secure_aggregation.min_devices if self.secure_aggregation else 0)
        return needed if self.evaluate_fraction else 0

    @property
    def devices_needed_to_start(self) -> int:
        return max(self.min_start_devices, self.devices_needed_to_train, self.devices_needed_to_evaluate)

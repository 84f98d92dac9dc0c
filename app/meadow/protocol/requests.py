"""What the server can ask of a device.

On the wire, a request is one flat header: its context, its parts, and the options of each stage under the stage's name.
`needs` lists the parts, stages and features. A device refuses a request that holds anything it does not know.
"""

from collections.abc import Collection
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from meadow.data.options import Reading, SplitOrigin
from meadow.errors import MeadowError
from meadow.frameworks import PYTORCH, TENSORFLOW, FrameworkName
from meadow.protocol.device_limits import RequestLimits
from meadow.protocol.pacing import Pace
from meadow.settings import IF_SET, BatchSize, Count, Privacy
from meadow.trainer.wire import Packet

# What Meadow 0.2 can do. It does not read `needs`, so `records` keeps any other request from it.
FIRST_CAPABILITIES = frozenset({"describe", "fingerprint", "evaluate", "train", "alone", "compression"})
# What a run can need of a device besides parts and stages. Meadow 0.2 would ignore some of these, and train amiss.
FEATURES = frozenset({"anomalies", "horizon", "targets", "class_weight", "user_by", "conv1d", "autoencoder", "audio"})
FEATURES |= {PYTORCH, "privacy", "sparse"}
FEATURES |= {"verdicts", "secure_aggregation", "signed_jobs"}
FEATURES |= {"limits"}  # needed of one device, not of the whole fleet
UPGRADE = "Run fleet deploy, or install the server's version beside its SuperNode."

MetricTerm = tuple[int, str, float]  # a target's index, the name of a measure, and its weight


class Part(BaseModel):
    """A part of a request. Only the fields that were set are sent."""

    model_config = ConfigDict(extra="forbid", frozen=True)


class Describe(Part):
    """Prepare the data, and describe it."""

    wait: float  # seconds, before the device answers that it is still preparing
    evaluates: bool = True  # if not, a private device says of its held-out examples only what the schema needs


class Fingerprint(Part):
    """Check that each layer computes what it does on the server."""

    expected: Any


class Evaluate(Part):
    """Score the weights on the test data."""

    batch_size: int | str
    steps: int | None
    confusion: bool = False  # also count which classes are confused
    logits: bool = False  # for a board that only evaluates: whether the model's outputs are logits
    readings: list[tuple[str, int | None]] = []  # for the same: each target's `places` and `ignored`, as in an Encoder


class Train(Part):
    """Train from the weights, and send the result."""

    epochs: int
    batch_size: int | str
    learning_rate: float | None
    seed: int
    steps: int | None = None
    steps_before: int = 0  # how far the learning-rate schedule has come
    time_budget: float | None = None
    mu: float | None = 0
    loss_before: Annotated[bool, BeforeValidator(bool)] = False  # a strategy may give any true value
    # In a private run, the device divides what is left of its epsilon over these:
    later_rounds: list[tuple[Count, Count, BatchSize]] = []  # a number of rounds, with their epochs and batch size
    chance: Annotated[float, Field(gt=0, le=1)] = 1.0  # that it is sampled in each


class Score(Part):
    """Send histograms of the weights' anomaly scores, on the validation data and on the test data."""

    batch_size: int | str


class Personalize(Part):
    """Tune the weights, choose between the two models, and store the tuned one if it is chosen. It is never sent."""

    device: str  # the name to store it under
    round: int  # of the shared weights
    epochs: int
    batch_size: int | str
    learning_rate: float | None
    seed: int
    time_limit: float  # seconds


class DataOptions(Part):
    """How the run reads data."""

    load_data_in: str | None  # the user's file that defines load_data
    limit: float = 3600.0  # seconds, for preparing
    target: str = "auto"
    reading: dict[str, Any]

    @property
    def split(self) -> SplitOrigin | None:
        return Reading(**self.reading).split


class ModelToMeasure(Part):
    run: str
    round: int
    data: DataOptions
    inputs: dict[str, str]  # as in its run's Context
    weights: str  # the name of the blob with the shared weights
    personal_of: str | None  # the device's name, to score its personal weights in place of those
    trained_here: bool  # whether the device took part in the run
    batch_size: int
    threshold: float | None  # of anomaly scores
    around: list[list[float]] | None  # the fleet's means of the tested metric's sums, as [place, value]
    signature: Annotated[dict[str, str] | None, IF_SET] = None  # of its run's job


class Verdicts(Part):
    """Compare the models on the device, and send verdicts in place of sums."""

    pairs: list[tuple[int, int]]  # a model and the one to compare it with, as indexes into `Measure.models`
    margin: Annotated[float, Field(ge=0, allow_inf_nan=False)]
    devices: Annotated[int, Field(ge=1, le=10**9)]  # how many share the chance of a false veto


class Measure(Part):
    """Score stored models on the examples that all of them held out, and send sums or `verdicts`."""

    models: list[ModelToMeasure]
    targets: list[dict[str, Any]]  # each one's name, kind and classes
    metrics: dict[str, list[MetricTerm]]
    tested: str  # the metric whose differences are tested
    verdicts: Verdicts | None = None


class SumPhase(Part):
    """Take part in one phase of a secure sum, over the results that the device has held back."""

    phase: Literal["advertise", "share", "mask", "confirm", "unmask"]
    device: str  # the name that the server knows it by
    session: dict[str, Any]
    message: dict[str, Any]
    layout: dict[str, Any] = {}  # of the vector, in the phase `mask`
    size: int = 0  # of that vector, in bytes


class Piece(Part):
    """Store a piece of a light model's file. The blob has the file's digest for its name."""

    digest: str
    start: int
    size: int  # of the whole file


class Request(Part):
    """What one device is asked to do in one message."""

    describe: Describe | None = None
    fingerprint: Fingerprint | None = None
    evaluate: Evaluate | None = None
    train: Train | None = None
    alone: list[Train] | None = None  # train these rounds from the blob `initial`, and then evaluate
    scores: Score | None = None
    personalize: Personalize | None = None  # with `evaluate`, the tuned model is evaluated too
    measure: Measure | None = None
    secure_sum: SumPhase | None = None  # it comes alone
    pieces: list[Piece] | None = None  # so do they
    stages: Annotated[dict[str, dict[str, Any]], Field(exclude=True)] = {}
    blobs: Annotated[dict[str, bytes], Field(exclude=True)] = {}

    @property
    def parts(self) -> list[str]:
        return [name for name, part in self if part is not None and name not in ("stages", "blobs")]


class Context(Part):
    """What goes with every request of a run."""

    run: str
    data: DataOptions
    gpu: dict[str, Any]
    inputs: dict[str, str]  # the digests of the code, the model's definition and the frozen weights
    light: Annotated[dict[str, dict[str, str]] | None, IF_SET] = None  # by `model_key`, a light model's digests
    framework: Annotated[FrameworkName, Field(exclude_if=TENSORFLOW.__eq__)] = TENSORFLOW
    limit: float = 0  # seconds, for training and evaluating
    pace: Pace = Pace()
    privacy: Annotated[Privacy | None, IF_SET] = None
    privacy_spent: Annotated[float | None, IF_SET] = None  # as the device last reported. It shows a ledger to be lost
    signature: Annotated[dict[str, str] | None, IF_SET] = None  # the job, as an operator has signed it
    night: Annotated[float | None, IF_SET] = None  # the schedule's time that a signed run stands for
    needs: list[str] | None = None  # a 0.2 server sends none
    limits: Annotated[RequestLimits | None, Field(exclude=True)] = None  # the exchange adds them, where there are any


def read_request(packet: Packet, parts: Collection[str], stages: Collection[str]) -> tuple[Request, Context]:
    """Parse a request for a device that has these parts and stages. Raise MeadowError if it needs more."""
    header = packet.header
    asked = {key: value for key, value in header.items() if key not in Context.model_fields}
    if lacking := sorted({*asked, *(header.get("needs") or ())} - {*parts, *stages, *FEATURES}):
        raise MeadowError(f"its Meadow lacks {', '.join(lacking)}, which the run needs", UPGRADE, "version")
    options = {name: asked.pop(name) for name in stages if name in asked}
    try:
        context = Context(**{key: header[key] for key in header.keys() & Context.model_fields})
        return Request(**asked, stages=options, blobs=packet.blobs), context
    except ValidationError as invalid:
        where = ".".join(map(str, invalid.errors()[0]["loc"]))
        raise MeadowError(f"its Meadow does not understand the request's {where}", UPGRADE, "version") from None

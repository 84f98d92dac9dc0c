"""What the server and a node say to each other about the node's models. Neither needs a run's context."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field

from meadow.delivery.model_folder import Version
from meadow.delivery.scripts import DELIVERED, PUBLISHED, WITHDRAWN
from meadow.protocol.pacing import Pace
from meadow.protocol.replies import Text
from meadow.protocol.requests import Part
from meadow.settings import IF_SET
from meadow.trainer.wire import Packet

DELIVER = "deliver"  # the key of the request and of the reply
MOST_VERSIONS = 50

FolderName = Annotated[str, Field(pattern=r"^\w[\w.-]*$")]
Moment = Annotated[float, Field(allow_inf_nan=False)]
Name = Annotated[Text, Field(max_length=200)]


class Install(Part):
    """Check a model and make it current. The blob is `archive`, or `manifest` for a personal model."""

    facts: dict[str, Any]  # those of the export's meadow.json that identify it
    size: int  # of the export's archive
    personal_of: FolderName | None = None  # the device's name, if it is to convert its own weights
    expected: str  # the `token` that the device reported. It refuses if its folder has changed since
    published: float  # the publication's time
    republished: bool = False  # an operator has published the model again since its withdrawal
    leaves_withdrawn: bool = False  # the current model was withdrawn, so --back must never return to it
    signature: Annotated[dict[str, str] | None, IF_SET] = None  # with signed jobs, where the blobs are the sources


class Deliver(Part):
    """Say what you serve, after installing a model if there is one."""

    install: Install | None = None


class Kept(BaseModel):
    """A version in a device's folder."""

    run: Name
    round: Annotated[int, Field(ge=0, lt=2**31)]
    model_format: Name | None = None
    quantize: Name | None = None
    personal: bool = False
    has_own: bool = False  # its weights or its threshold are the device's own
    published: Moment | None = None  # by an operator, over SSH
    delivered: Moment | None = None  # the time of the publication, if the node installed it
    withdrawn: Moment | None = None

    @classmethod
    def of(cls, version: Version) -> Self:
        facts = {key: version.facts.get(key) for key in ("run", "round", "model_format", "quantize")}
        facts |= {"personal": "personal" in version.facts, "has_own": "device" in version.facts}
        marks = {kind.lstrip("."): version.marked_at(kind) for kind in (PUBLISHED, DELIVERED, WITHDRAWN)}
        return cls.model_validate(facts | marks)


class Report(BaseModel):
    """What a device serves."""

    token: Annotated[str, Field(max_length=64)]
    formats: Annotated[list[Literal["litert", "savedmodel", "onnx"]], Field(max_length=3)]  # best first
    trains: bool = True
    current: Kept | None
    versions: Annotated[list[Kept], Field(max_length=MOST_VERSIONS)]
    status: Literal["changed", "unchanged", "overtaken"] = "unchanged"
    signed_jobs: Annotated[bool | None, IF_SET] = None  # it takes a model's sources, and no export


def request(install: Install | None, blobs: dict[str, bytes], pace: Pace) -> Packet:
    """Return the request. Its `needs` makes a node of Meadow 0.2 refuse it."""
    return Packet({DELIVER: Deliver(install=install).model_dump(), "needs": [DELIVER], "pace": pace}, blobs)

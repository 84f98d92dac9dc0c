"""The keys of fleet.yaml."""

from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from meadow import formats
from meadow.server.roster import DEVICE_NAME
from meadow.settings import Section, Text, Training

Name = Annotated[str, Field(pattern=f"^{DEVICE_NAME}$")]


class Server(Section):
    ssh: Text | None = None
    address: Text | None = None
    data: Text | None = None


class Device(Section):
    ssh: Text | None = None
    data: Text | None = None
    tags: list[Text] = Field(default_factory=list)
    role: Literal["train", "evaluate"] = "train"
    training: Training = Training()  # only the keys that were given count


class Fleet(Section):
    format: Annotated[int, Field(strict=True, ge=1)] = formats.CONFIG
    name: Text = "meadow"
    server: Server = Server()
    devices: dict[Name, Device] = Field(default_factory=dict)
    training: Training = Training()

    @field_validator("format")
    @classmethod
    def _is_known(cls, found: int) -> int:
        if found > formats.CONFIG:
            raise ValueError(f"should be at most {formats.CONFIG} for this Meadow; a newer one reads more")
        return found

    @field_validator("server", "devices", "training", mode="before")
    @classmethod
    def _may_be_empty(cls, section: Any) -> Any:
        """As it is when all its keys are commented out."""
        return {} if section is None else section

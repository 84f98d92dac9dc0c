"""The keys of fleet.yaml."""

import hashlib
import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, ByteSize, Field, field_validator, model_validator
from tzlocal import get_localzone_name

from fleet.config.address import endpoint
from meadow import formats
from meadow.frameworks import FRAMEWORKS, TENSORFLOW, FrameworkName
from meadow.limits import Limits
from meadow.live.schedule import ScheduleSettings
from meadow.pins import Protection
from meadow.roles import WITHOUT_FRAMEWORK, Role
from meadow.server.roster import DEVICE_NAME
from meadow.settings import PER_DEVICE, Count, Duration, Positive, Section, Text, Training

SERVER = "server"  # the server's name in any list of hosts


def _matching(pattern: str, rule: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(rule)
        return text

    return AfterValidator(check)


def _is_dialable(address: str) -> str:
    endpoint(address)
    return address


def _as_size(rate: Any) -> str:
    size = str(rate).removesuffix("/s")
    if re.search(r"(?<![\d.])\d{100}", size):  # ByteSize goes through a float, and would raise OverflowError
        raise ValueError("should be a rate, such as 2MB/s")
    return size


def _usual_spelling(framework: Any) -> str:
    return {"torch": "pytorch", "keras": "tensorflow"}.get(name := str(framework).lower(), name)


Name = Annotated[str, Field(pattern=f"^{DEVICE_NAME}$")]
Destination = Annotated[str, _matching(r"[^-\s]\S*", "should be USER@HOST, USER@HOST:PORT or an alias of SSH's")]
ImageName = Annotated[str, _matching(r"\w[\w./:@-]*", "should be an image's name, such as debian:trixie-slim")]
Registry = Annotated[str, _matching(r"[a-z0-9][a-z0-9._:/-]*", "should be HOST[:PORT][/PATH], in lower case")]
Requirement = Annotated[str, _matching(r"\w.*", "should be a pip requirement, such as scipy==1.10.1")]
HostPath = Annotated[str, _matching(r"[^\n\0]+", "should be a path on one line")]
Variable = Annotated[str, _matching(r"[A-Za-z_]\w*", "should be a variable's name, such as MEADOW_WEBHOOK")]
Rate = Annotated[ByteSize, Field(ge=1000), BeforeValidator(_as_size)]
OneOrMore = BeforeValidator(lambda one: [one] if isinstance(one, str) else one)
AsText = BeforeValidator(lambda text: str(text) if type(text) is int else text)
MayBeEmpty = BeforeValidator(lambda section: {} if section is None else section)  # if all its keys are commented out


class Server(Section):
    ssh: Destination | None = None
    address: Annotated[str, AfterValidator(_is_dialable)] | None = None
    data: HostPath | None = None
    metrics_port: Annotated[int, Field(strict=True, ge=1, le=65535)] | None = None
    webhook_env: Variable | None = None  # the variable, on the operator's machine, that holds the webhook's address
    offline_after: Duration = 3600.0  # a device that is away for longer is reported


class Device(Section):
    ssh: Destination | None = None
    data: HostPath | None = None
    tags: Annotated[list[Annotated[Text, AsText]], OneOrMore] = Field(default_factory=list)
    role: Role = "train"
    image: Literal["auto", "cpu", "cuda", "jetson"] = "auto"
    base: ImageName | None = None
    models: HostPath | None = None  # the folder where `publish` puts models
    limits: Annotated[Limits, MayBeEmpty] = Limits()
    feature_cache_mb: Annotated[int, Field(strict=True, ge=0)] | None = None  # for the outputs of frozen layers
    privacy_budget: Positive | None = None  # its epsilon, over all runs
    require: Annotated[list[Protection], OneOrMore] = Field(default_factory=list)  # it trains in no run without them
    training: Annotated[Training, MayBeEmpty] = Training()

    @property
    def trains(self) -> bool:
        return self.role != "evaluate"

    @property
    def has_framework(self) -> bool:
        return self.role not in WITHOUT_FRAMEWORK

    @property
    def overrides(self) -> dict[str, Any]:
        return self.training.model_dump(mode="json", include=self.training.model_fields_set)

    @field_validator("training")
    @classmethod
    def _may_differ(cls, training: Training) -> Training:
        if shared := sorted(training.model_fields_set - set(PER_DEVICE)):
            raise ValueError(f"should leave {shared[0]} to the fleet; a device can set {', '.join(PER_DEVICE)}")
        return training


class Build(Section):
    host: Text | None = None
    network: Literal["default", "host"] = "default"
    registry: Registry | None = None
    packages: Annotated[list[Requirement], OneOrMore] = Field(default_factory=list)
    bases: dict[Literal["debian", "debian-arm64", "r32", "r35", "r36", "r38", "r39"], ImageName] = Field(
        default_factory=dict
    )


class Deploy(Section):
    parallel: Count = 16
    batch: Count = 10
    bandwidth: Rate | None = None
    gate: Duration = 300.0


class Fleet(Section):
    format: Annotated[int, Field(strict=True, ge=1)] = formats.CONFIG
    name: Annotated[Text, AsText] = "meadow"
    framework: FrameworkName = TENSORFLOW
    signed_jobs: bool = False
    operators: Annotated[list[Text], OneOrMore] = Field(default_factory=list)  # their public SSH keys
    ssh_config: Text | None = None
    server: Annotated[Server, MayBeEmpty] = Server()
    devices: Annotated[dict[Name, Device], MayBeEmpty] = Field(default_factory=dict)
    training: Annotated[Training, MayBeEmpty] = Training()
    build: Annotated[Build, MayBeEmpty] = Build()
    deploy: Annotated[Deploy, MayBeEmpty] = Deploy()
    schedule: Annotated[ScheduleSettings, MayBeEmpty] = ScheduleSettings()

    @property
    def slug(self) -> str:
        """The fleet's name in a form that Docker accepts. Different names give different slugs."""
        plain = "-".join(re.findall(r"[a-z0-9]+", self.name.lower()))[:40].strip("-")
        if plain == self.name:
            return plain
        return f"{plain}-{hashlib.sha256(self.name.encode()).hexdigest()[:6]}".lstrip("-")

    @property
    def timezone(self) -> str:
        """The zone of the schedule's times and of the devices' hours."""
        return self.schedule.timezone or get_localzone_name() or "UTC"

    @property
    def limits(self) -> dict[str, dict[str, Any]]:
        """The limits of each device that has any, as a run's record holds them."""
        limited = {name: device.limits for name, device in self.devices.items() if device.limits != Limits()}
        return {name: each.model_dump(mode="json") | {"timezone": self.timezone} for name, each in limited.items()}

    def is_pinned(self, device: str) -> bool:
        """Whether the device has pins, which the server cannot change."""
        return bool(self.signed_jobs or self.devices[device].privacy_budget or self.devices[device].require)

    def training_of(self, device: str) -> Training:
        return self.training.overridden(self.devices[device].overrides)

    @model_validator(mode="before")
    @classmethod
    def _with_one_framework(cls, given: Any) -> Any:
        """Give `training` the fleet's framework. A resumed run's settings bring their own, under `training`."""
        if not isinstance(given, dict) or not isinstance(training := given.get("training") or {}, dict):
            return given
        name = _usual_spelling(given.get("framework", training.get("framework", TENSORFLOW)))
        if name not in FRAMEWORKS:
            return given
        return given | {"framework": name, "training": {"framework": name} | training}

    @field_validator("format")
    @classmethod
    def _is_known(cls, found: int) -> int:
        if found > formats.CONFIG:
            raise ValueError(f"should be at most {formats.CONFIG} for this Meadow; a newer one reads more")
        return found

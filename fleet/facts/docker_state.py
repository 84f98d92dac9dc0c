"""Facts about a host's Docker, and about this fleet's containers there."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fleet.facts.machine import ARCHITECTURES
from fleet.hosts.names import DEPLOYED_LABEL, DEVICE_LABEL, FORMAT_LABEL, SIGNED_LABEL, SPEC_LABEL
from meadow import formats
from meadow.errors import InputError, MeadowError


@dataclass(frozen=True)
class Container:
    name: str
    device: str
    image: str
    spec: str  # the digest of its Spec
    state: str  # running, restarting, exited or created
    status: str  # in Docker's words
    deployed: str  # when the deploy that made it began
    is_pinned: bool = False  # its node reads pins
    takes_signed_jobs: bool = False


@dataclass(frozen=True)
class EngineFacts:
    version: tuple[int, ...]
    architecture: str
    root: str
    runtimes: frozenset[str]
    images: frozenset[str]
    containers: Mapping[str, Container]
    has_containerd_store: bool = False
    is_rootless: bool = False


def parse_engine(
    info: Mapping[str, Any], images: Sequence[Mapping[str, Any]], containers: Sequence[Mapping[str, Any]]
) -> EngineFacts:
    try:
        return _parse(info, images, containers)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        hint = "Check that it runs Docker Engine, and that only Meadow's containers have Meadow's labels."
        raise MeadowError(f"its Docker's answer cannot be read: {error!r}", hint, "docker") from None


def _parse(
    info: Mapping[str, Any], images: Sequence[Mapping[str, Any]], containers: Sequence[Mapping[str, Any]]
) -> EngineFacts:
    found = {}
    for entry in containers:
        name, labels = entry["Names"][0].lstrip("/"), entry["Labels"]
        if (version := int(_text(labels[FORMAT_LABEL]))) > formats.PINNED_HOST:
            raise InputError(f"{name} was deployed by a newer Meadow", "Upgrade Meadow here.")
        state = entry["State"], entry["Status"], labels[DEPLOYED_LABEL]
        texts = map(_text, (labels[DEVICE_LABEL], entry["Image"], labels[SPEC_LABEL], *state))
        device, image, spec, running, status, deployed = texts
        pins = version == formats.PINNED_HOST, SIGNED_LABEL in labels
        found[name] = Container(name, device, image, spec, running, status, deployed, *pins)
    return EngineFacts(
        version=tuple(map(int, re.findall(r"\d+", info["ServerVersion"])[:3])),
        architecture=ARCHITECTURES.get(info["Architecture"], _text(info["Architecture"])),
        root=_text(info["DockerRootDir"]),
        runtimes=frozenset(map(_text, info.get("Runtimes") or ())),
        images=frozenset(_text(tag) for image in images for tag in image.get("RepoTags") or ()),
        containers=found,
        has_containerd_store=["driver-type", "io.containerd.snapshotter.v1"] in (info.get("DriverStatus") or ()),
        is_rootless="name=rootless" in (info.get("SecurityOptions") or ()),
    )


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{value!r} is not text")
    return value

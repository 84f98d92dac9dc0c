"""The specification of a host's container: its image, command, user, mounts and network."""

import hashlib
import json
from dataclasses import asdict, dataclass, field, replace

from fleet.config.address import DEFAULT_PORT, endpoint
from fleet.config.sections import Fleet
from fleet.deploy.models_mount import folder_to_mount, owner_to_run_as
from fleet.facts.data_mount import mounted_folder
from fleet.facts.survey import Survey, has_broken_bridge
from fleet.hosts.names import HOST_FILES, IMAGE_USER, PINS, STATE
from fleet.images.context import image_name
from fleet.images.recipe import Recipe
from meadow.monitoring.settings import FLEET_VARIABLE, OFFLINE_AFTER_VARIABLE
from meadow.roles import Role
from meadow.text import printable
from meadow.trainer.front.options import LIMIT_VARIABLE

READS_PINS = f"--pins={PINS}"
METRICS_PORT = 9464  # within a container on a bridge network
FIRST_WITH_CLONE3 = (20, 10, 10)  # in older Docker, the seccomp profile keeps a current glibc from starting threads
# A card that is newer than the framework compiles its kernels on first use. HOME is in memory, so keep them in /state.
CUDA_CACHE = {"CUDA_CACHE_PATH": f"{STATE}/cuda-cache", "CUDA_CACHE_MAXSIZE": str(2 << 30)}


@dataclass(frozen=True)
class Spec:
    image: str
    command: list[str]
    uid: int
    gid: int
    groups: list[int]
    data: str | None  # a folder of the host's, mounted read-only
    security: list[str]
    environment: dict[str, str] = field(default_factory=dict)
    hosts: dict[str, str] = field(default_factory=dict)
    runtime: str | None = None
    port: int | None = None  # published from a bridge network. With None, the host's network is used
    models: str | None = None  # a folder of the host's, mounted read-write
    metrics_port: int | None = None  # published like `port`
    signed_jobs: bool = False

    @property
    def digest(self) -> str:
        fields = {key: value for key, value in asdict(self).items() if key != "signed_jobs" or value}
        return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()[:16]


def with_pins(spec: Spec, fleet: Fleet, name: str) -> Spec:
    if not fleet.is_pinned(name):
        return spec
    return replace(spec, command=[*spec.command, READS_PINS], signed_jobs=fleet.signed_jobs)


def server_spec(fleet: Fleet, recipe: Recipe, found: Survey) -> Spec:
    address, on_host_network = endpoint(fleet.server.address or ""), has_broken_bridge(found.machine, found.engine)
    uid, gid = container_user(found)
    port = address.port if on_host_network else DEFAULT_PORT
    command = [f"--state={STATE}", f"--port={port}", f"--address={address.host}"]
    if metrics_port := fleet.server.metrics_port:
        command.append(f"--metrics-port={metrics_port if on_host_network else METRICS_PORT}")
    environment = {FLEET_VARIABLE: printable(fleet.name), OFFLINE_AFTER_VARIABLE: str(fleet.server.offline_after)}
    if on_host_network:
        environment["MEADOW_PORT"] = str(port)  # for the image's health check
    return Spec(
        image=image_name(fleet, recipe),
        command=command,
        uid=uid or IMAGE_USER,  # root never serves the open port
        gid=gid if uid else IMAGE_USER,
        groups=_groups(found),
        data=data_folder(found) if fleet.server.data else None,
        security=_security(found),
        environment=environment,
        port=None if on_host_network else address.port,
        metrics_port=None if on_host_network else metrics_port,
    )


def device_spec(fleet: Fleet, recipe: Recipe, found: Survey, role: Role = "train", cache_mb: int | None = None) -> Spec:
    address, machine, environment = endpoint(fleet.server.address or ""), found.machine, {"no_proxy": "*"}
    uid, gid = container_user(found)
    if recipe.uses_gpu:
        environment |= {"NVIDIA_VISIBLE_DEVICES": "all", "NVIDIA_DRIVER_CAPABILITIES": "compute,utility", **CUDA_CACHE}
    if recipe.kind == "evaluate":  # one image serves both roles that have no framework
        environment["MEADOW_ROLE"] = "light" if role == "light" else "evaluate"
    if cache_mb is not None:
        environment[LIMIT_VARIABLE] = str(cache_mb)
    if recipe.kind == "jetson":
        environment |= {"NVIDIA_DRIVER_CAPABILITIES": "all", "MEADOW_GPU": "required"}
    return Spec(
        image=image_name(fleet, recipe),
        command=[
            *(f"--server={address}", f"--ca={STATE}/ca.crt", f"--state={STATE}", f"--public-key={STATE}/key.pub"),
            *(f"--data={HOST_FILES}{machine.data_path}", "--verbose"),
        ],
        uid=uid,
        gid=gid,
        groups=sorted({*_groups(found), *(machine.gpu_groups if recipe.uses_gpu else ())}),
        data=data_folder(found),
        security=_security(found),
        environment=environment,
        hosts={address.host: machine.server_ip} if machine.server_ip else {},  # containers cannot look up .local
        runtime="nvidia" if recipe.uses_gpu else None,
        models=folder_to_mount(found, uid),
    )


def data_folder(found: Survey) -> str | None:
    return mounted_folder(found.machine)


def container_user(found: Survey) -> tuple[int, int]:
    """Return the container's uid and gid. A root login runs as root only if nobody else may read the data."""
    machine = found.machine
    if found.is_rootless:  # there, a container's root is the SSH user
        return 0, 0
    if machine.uid:
        return machine.uid, machine.gid
    return machine.data_owner or (owner_to_run_as(found) or IMAGE_USER, IMAGE_USER)


def _groups(found: Survey) -> list[int]:
    return list(found.machine.groups) if found.machine.uid and not found.is_rootless else []


def _security(found: Survey) -> list[str]:
    is_old = found.engine is not None and found.engine.version < FIRST_WITH_CLONE3
    return ["no-new-privileges", *(["seccomp=unconfined"] if is_old else [])]

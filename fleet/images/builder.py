"""Builds images with `docker buildx`, on this machine or on a host of the fleet."""

import re
import signal
from collections import deque
from collections.abc import Collection
from contextlib import closing

from fleet.config.sections import Fleet
from fleet.errors import last_lines
from fleet.facts.docker_state import EngineFacts
from fleet.facts.image_store import image_folder
from fleet.facts.survey import has_broken_bridge, look_at_engine, look_at_machine
from fleet.hosts.disk import require_space
from fleet.hosts.host import Host
from fleet.hosts.pool import HostPool
from fleet.hosts.watcher import Watcher
from fleet.images.context import (
    DEPENDENCIES_LABEL,
    build_arguments,
    context_archive,
    dependencies_digest,
    image_name,
    is_image_of,
)
from fleet.images.layers import Image
from fleet.images.recipe import Recipe
from fleet.images.sizes import estimated_size
from fleet.images.update import earlier_images, update_images
from meadow.errors import MeadowError
from meadow.frameworks import PYTORCH

QUIET_LIMIT = 3600
ROOM = {"server": 4e9, "cpu": 4e9, "evaluate": 2e9}  # bytes needed to build, with the build cache
ROOM_WITH_CUDA = 15e9
ROOM_TO_REBUILD = 2e9  # the base is there, and the packages are cached unless they have changed
BASE_LABEL = "org.opencontainers.image.base.name"
ELSEWHERE = "Or set build.host to the server or to an arm64 device."
BUILDX_HINT = (
    "Install docker-buildx. Debian 12 and older lack that package: use Docker's own apt source, "
    "where it is docker-buildx-plugin."
)
EMULATION_HINT = (
    "Add emulation: sudo apt-get install qemu-user-static. Where apt has no such package, as on Ubuntu 26.04, "
    "install qemu-user-binfmt."
)


def build_host(crew: HostPool) -> Host:
    return crew[crew.fleet.build.host] if crew.fleet.build.host else crew.this_machine


def build_images(host: Host, fleet: Fleet, recipes: Collection[Recipe], watcher: Watcher) -> list[Recipe]:
    """Build or update the images that the host lacks, and return their recipes. With a registry, push all of them."""
    with host.reporting():
        engine, lacking = _lacking(host, fleet, recipes)
        updated = update_images(host, fleet, _updatable(host, fleet, engine, lacking), watcher)
        _check_can_build(host, fleet, engine, missing := [recipe for recipe in lacking if recipe not in updated])
        network = "host" if missing and _needs_host_network(host, engine) else fleet.build.network
        for recipe in missing:
            watcher.say(host.name, f"building {image_name(fleet, recipe)}")
            _build(host, fleet, recipe, network, watcher)
        for name in dict.fromkeys(image_name(fleet, recipe) for recipe in recipes) if fleet.build.registry else ():
            watcher.say(host.name, f"pushing {name}")
            pushed = host.run('docker push --quiet "$1"', name, limit=QUIET_LIMIT)
            pushed.or_fail(f"{name} could not be pushed", f"Check build.registry, and `docker login` on {host.name}.")
    return lacking


def check_builder(host: Host, fleet: Fleet, recipes: Collection[Recipe]) -> tuple[EngineFacts, list[Recipe]]:
    """Return the host's Docker and the images that it must build. Raise MeadowError if it cannot build them."""
    engine, lacking = _lacking(host, fleet, recipes)
    updatable = _updatable(host, fleet, engine, lacking)
    _check_can_build(host, fleet, engine, missing := [recipe for recipe in lacking if recipe not in updatable])
    return engine, missing


def _lacking(host: Host, fleet: Fleet, recipes: Collection[Recipe]) -> tuple[EngineFacts, list[Recipe]]:
    if (engine := look_at_engine(host, fleet)) is None:
        hint = f"Install and start Docker, and check that `docker info` works without sudo. {ELSEWHERE}"
        raise MeadowError(f"images are built on {host.name}, where Docker does not answer", hint, "build")
    return engine, [recipe for recipe in dict.fromkeys(recipes) if image_name(fleet, recipe) not in engine.images]


def _updatable(host: Host, fleet: Fleet, engine: EngineFacts, lacking: list[Recipe]) -> dict[Recipe, Image]:
    has_earlier = any(is_image_of(fleet, name) for name in engine.images)
    return earlier_images(host, fleet, lacking) if lacking and has_earlier else {}


def _check_can_build(host: Host, fleet: Fleet, engine: EngineFacts, missing: list[Recipe]) -> None:
    if missing:
        check_buildx(host, {recipe.architecture for recipe in missing} - {engine.architecture})
        needed = sum(room_to_build(host, fleet, each) for each in missing)
        require_space(host, image_folder(host, engine), needed, "building")


def room_to_build(host: Host, fleet: Fleet, recipe: Recipe) -> int:
    if is_rebuild(host, fleet, recipe) or _has_frameworks_base(host, recipe):
        return int(ROOM_TO_REBUILD)
    room = ROOM.get(recipe.kind, ROOM_WITH_CUDA)
    # NVIDIA's newest PyTorch images are larger than that.
    return int(max(room, sum(estimated_size(recipe))) if recipe.framework == PYTORCH else room)


def is_rebuild(host: Host, fleet: Fleet, recipe: Recipe) -> bool:
    """Whether the host has an earlier image on the same base. The name is not enough: Jetson releases share one."""
    repository = image_name(fleet, recipe).rpartition(":")[0]
    earlier = host.run('docker images --quiet --filter "label=$1" "$2"', f"{BASE_LABEL}={recipe.base}", repository)
    return earlier.status == 0 and bool(earlier.output.strip())


def _has_frameworks_base(host: Host, recipe: Recipe) -> bool:
    """Whether the framework comes with the base, and the host has that base. Only the node is then added."""
    if recipe.dockerfile != "Dockerfile.client.jetson":
        return False
    found = host.run('docker images --quiet "$1"', recipe.base)
    return found.status == 0 and bool(found.output.strip())


def check_buildx(host: Host, foreign: set[str]) -> None:
    if host.run("docker buildx version").status:
        raise MeadowError(f"{host.name} has no docker buildx", f"{BUILDX_HINT} {ELSEWHERE}", "build")
    builder = host.run("docker buildx inspect --bootstrap").or_fail("buildx has no builder", "See `docker buildx ls`.")
    if unable := sorted(foreign - set(re.findall(r"linux/(\w+)", builder))):
        hint = f"{EMULATION_HINT} {ELSEWHERE}"
        raise MeadowError(f"{host.name} cannot run {unable[0]} programs, which the build needs", hint, "build")


def _needs_host_network(host: Host, engine: EngineFacts) -> bool:
    return engine.architecture == "arm64" and has_broken_bridge(look_at_machine(host), engine)


def _build(host: Host, fleet: Fleet, recipe: Recipe, network: str, watcher: Watcher) -> None:
    options = [
        *(f"--tag={image_name(fleet, recipe)}", f"--platform=linux/{recipe.architecture}"),
        *(f"--build-arg={name}={value}" for name, value in build_arguments(recipe).items()),
        f"--label={BASE_LABEL}={recipe.base}",
        f"--label={DEPENDENCIES_LABEL}={dependencies_digest(fleet, recipe)}",
        f"--network={network}",
    ]
    script = 'BUILDX_NO_DEFAULT_ATTESTATIONS=1 exec docker buildx build --load --progress=plain "$@" - 2>&1'
    log: deque[bytes] = deque(maxlen=200)
    with closing(host.start(script, *options, limit=QUIET_LIMIT)) as process:
        process.stream.sendall(context_archive(recipe))
        process.end_input()
        stages: set[bytes] = set()
        for piece in process.output():
            log.append(piece)
            for stage in set(re.findall(rb"\[(?:linux/\S+ )?(tools|python|packages)(?:-\w+)? +\d+/", piece)) - stages:
                stages.add(stage)
                watcher.say(host.name, f"  installing {stage.decode()}")
        status, _ = process.wait()
    if status:
        tail = last_lines(b"".join(log).decode(errors="replace"), 30)
        raise MeadowError(f"the {recipe.kind} image did not build on {host.name}:{tail}", _build_hint(tail), "build")


def _build_hint(log: str) -> str:
    """Choose the hint by the failed step's exit code. Above 128, a signal ended the step."""
    codes = re.findall(r"exit code: (\d+)", log)
    signal_number = int(codes[-1]) - 128 if codes else 0
    if signal_number == signal.SIGKILL:
        return f"A step was killed, most likely for lack of memory. Give Docker more. {ELSEWHERE}"
    if 0 < signal_number < signal.NSIG:
        return f"A program crashed in that step. Run this again: finished steps are kept. {ELSEWHERE}"
    return "Check the base's name and build.packages. If a download failed, try build.network: host."

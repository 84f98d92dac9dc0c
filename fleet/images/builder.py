"""Builds images with `docker buildx`, on this machine or on a host of the fleet."""

import re
from collections import deque
from collections.abc import Collection
from contextlib import closing

from fleet.config.model import Fleet
from fleet.facts.survey import look_at_engine
from fleet.hosts.crew import Crew
from fleet.hosts.disk import require_space
from fleet.hosts.errors import last_lines
from fleet.hosts.host import Host
from fleet.hosts.watcher import Watcher
from fleet.images.context import build_arguments, context_archive, image_name
from fleet.images.recipe import Recipe
from meadow.errors import MeadowError

QUIET_LIMIT = 3600
ROOM = {"server": 4e9, "cpu": 4e9, "evaluate": 2e9}  # with the build's cache
ROOM_WITH_CUDA = 15e9
ROOM_TO_REBUILD = 2e9  # the base is there, and the packages are cached unless they have changed
BASE_LABEL = "org.opencontainers.image.base.name"
ELSEWHERE = "Or set build.host to the server or to an arm64 device."


def build_host(crew: Crew) -> Host:
    return crew[crew.fleet.build.host] if crew.fleet.build.host else crew.this_machine


def build_images(host: Host, fleet: Fleet, recipes: Collection[Recipe], watcher: Watcher) -> list[Recipe]:
    """Builds those that the host lacks, and returns them. With a registry, pushes all."""
    with host.reporting():
        if (engine := look_at_engine(host, fleet)) is None:
            hint = f"Install and start Docker, and check that `docker info` works without sudo. {ELSEWHERE}"
            raise MeadowError(f"images are built on {host.name}, where Docker does not answer", hint, "build")
        missing = [recipe for recipe in dict.fromkeys(recipes) if image_name(fleet, recipe) not in engine.images]
        if missing:
            check_buildx(host, {recipe.architecture for recipe in missing} - {engine.architecture})
            require_space(host, engine.root, sum(room_to_build(host, fleet, each) for each in missing), "building")
        for recipe in missing:
            watcher.say(host.name, f"building {image_name(fleet, recipe)}")
            _build(host, fleet, recipe, watcher)
        for name in dict.fromkeys(image_name(fleet, recipe) for recipe in recipes) if fleet.build.registry else ():
            watcher.say(host.name, f"pushing {name}")
            pushed = host.run('docker push --quiet "$1"', name, limit=QUIET_LIMIT)
            pushed.or_fail(f"{name} could not be pushed", f"Check build.registry, and `docker login` on {host.name}.")
    return missing


def room_to_build(host: Host, fleet: Fleet, recipe: Recipe) -> int:
    """Jetson releases share a repository, so only an earlier image on the same base makes this a rebuild."""
    repository = image_name(fleet, recipe).rpartition(":")[0]
    earlier = host.run('docker images --quiet --filter "label=$1" "$2"', f"{BASE_LABEL}={recipe.base}", repository)
    is_rebuild = earlier.status == 0 and earlier.output.strip()
    return int(ROOM_TO_REBUILD if is_rebuild else ROOM.get(recipe.kind, ROOM_WITH_CUDA))


def check_buildx(host: Host, foreign: set[str]) -> None:
    if host.run("docker buildx version").status:
        package = "docker-buildx (with Docker's own packages, docker-buildx-plugin)"
        raise MeadowError(f"{host.name} has no docker buildx", f"Install {package}. {ELSEWHERE}", "build")
    builder = host.run("docker buildx inspect --bootstrap").or_fail("buildx has no builder", "See `docker buildx ls`.")
    if unable := sorted(foreign - set(re.findall(r"linux/(\w+)", builder))):
        hint = f"Add emulation: sudo apt-get install qemu-user-static binfmt-support. {ELSEWHERE}"
        raise MeadowError(f"{host.name} cannot run {unable[0]} programs, which the build needs", hint, "build")


def _build(host: Host, fleet: Fleet, recipe: Recipe, watcher: Watcher) -> None:
    options = [
        *(f"--tag={image_name(fleet, recipe)}", f"--platform=linux/{recipe.architecture}"),
        *(f"--build-arg={name}={value}" for name, value in build_arguments(recipe).items()),
        f"--label={BASE_LABEL}={recipe.base}",
        f"--network={fleet.build.network}",
    ]
    script = 'BUILDX_NO_DEFAULT_ATTESTATIONS=1 exec docker buildx build --load --progress=plain "$@" - 2>&1'
    log: deque[bytes] = deque(maxlen=200)
    with closing(host.start(script, *options, limit=QUIET_LIMIT)) as process:
        process.stream.sendall(context_archive(recipe))
        process.end_input()
        stages: set[bytes] = set()
        for piece in process.output():
            log.append(piece)
            for stage in set(re.findall(rb"\[(?:linux/\S+ )?(tools|python|packages) +\d+/", piece)) - stages:
                stages.add(stage)
                watcher.say(host.name, f"  installing {stage.decode()}")
        status, _ = process.wait()
    if status:
        said = last_lines(b"".join(log).decode(errors="replace"), 30)
        hint = "Check the base's name and build.packages. If a download failed, try build.network: host."
        raise MeadowError(f"the {recipe.kind} image did not build on {host.name}:{said}", hint, "build")

"""Delivers images from the build host to the hosts that need them, and removes old images."""

import threading
from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import suppress

from fleet.cache import cache_folder
from fleet.config.sections import SERVER, Fleet
from fleet.facts.finding import Finding
from fleet.facts.image_store import image_folder
from fleet.facts.survey import look_at_engine
from fleet.hosts.disk import SLOW_DISK, flush, require_space, shares_disk
from fleet.hosts.engine import Refusal
from fleet.hosts.host import Host
from fleet.hosts.names import Names
from fleet.hosts.pool import HostPool
from fleet.hosts.throttle import Throttle
from fleet.hosts.watcher import Watcher
from fleet.images.builder import build_host, build_images, check_builder, is_rebuild, room_to_build
from fleet.images.context import image_name, is_image_of
from fleet.images.layers import Image, cached_image, fetch_image
from fleet.images.recipe import Recipe
from fleet.images.sizes import estimated_size
from fleet.images.transfer import Transfer, has_arrived
from meadow.errors import MeadowError


class Supply:
    def __init__(self, crew: HostPool, watcher: Watcher) -> None:
        self._fleet = crew.fleet
        self._watcher = watcher
        self._throttle = Throttle(crew.fleet.deploy.bandwidth)
        self.source = build_host(crew)
        self._images: dict[str, Image] = {}
        self._fetching = threading.Lock()
        self.has_built = False
        self._built: set[Recipe] = set()
        # A lock for each machine, keyed by its identity, since two devices may be one machine.
        self.machines: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)

    def build(self, recipes: Collection[Recipe]) -> None:
        build_images(self.source, self._fleet, recipes, self._watcher)
        self.has_built = True
        self._built.update(recipes)

    def deliver(self, host: Host, machine: str, recipe: Recipe) -> int:
        """Get the image onto the host, and return the number of bytes sent."""
        name, names = image_name(self._fleet, recipe), Names(self._fleet.slug, host.name)
        with self.machines[machine]:
            if has_arrived(host, names, name):
                return 0
            if self._fleet.build.registry:
                self._watcher.say(host.name, f"pulling {name}")
                pulled = host.run('docker pull --quiet "$1"', name, limit=SLOW_DISK)
                pulled.or_fail(f"{name} could not be pulled", "Check that it reaches the registry, and `docker login`.")
                flush(host)
                return 0
            return Transfer(host, names, self._compressed(name, recipe), self._throttle, self._watcher).run()

    def is_cached(self, recipe: Recipe) -> bool:
        """Whether the image was built, and can be sent without saving it first."""
        if self._fleet.build.registry or recipe not in self._built:
            return False
        with suppress(MeadowError), self.source.reporting():
            return cached_image(self.source, image_name(self._fleet, recipe)) is not None
        return False

    def _compressed(self, name: str, recipe: Recipe) -> Image:
        with self._fetching:
            try:
                if name not in self._images:
                    if recipe not in self._built:
                        self.build([recipe])
                    if not self.is_cached(recipe):
                        self._watcher.say(self.source.name, f"compressing {name}")
                    self._images[name] = fetch_image(self.source, name)
            except MeadowError as error:  # not the fault of the device that waits for the image
                raise MeadowError(f"{self.source.name} gave no image: {error.message}", error.hint, "build") from error
            return self._images[name]


def check_supply(pool: HostPool, recipes: Mapping[str, Recipe]) -> None:
    """Raise MeadowError if these hosts' images cannot be built, or will not fit in this machine's layer cache."""
    fleet, builder = pool.fleet, build_host(pool)
    with builder.reporting():
        engine, missing = check_builder(builder, fleet, recipes.values())
        sent = {recipe for name, recipe in recipes.items() if is_sent_its_image(fleet, name) and recipe in missing}
        if fleet.build.registry or not sent:
            return
        # Each image is saved whole, one at a time. Its compressed layers stay.
        needed = max(estimated_size(recipe).unpacked for recipe in sent)
        needed += sum(estimated_size(recipe).compressed for recipe in sent if not is_rebuild(builder, fleet, recipe))
        cache = next(folder for folder in (cache_folder("layers"), *cache_folder("layers").parents) if folder.exists())
        if builder.login is None and shares_disk(builder, str(cache), image_folder(builder, engine)):
            needed += sum(room_to_build(builder, fleet, recipe) for recipe in missing)
    require_space(pool.this_machine, str(cache), int(needed), "building and sending the images")


def build_findings(pool: HostPool, recipes: Mapping[str, Recipe]) -> list[Finding]:
    """Return `check_supply`'s error as a warning. A build.host without Docker is fine: deploy installs it first."""
    try:
        with (builder := build_host(pool)).reporting():
            if recipes and (builder.login is None or look_at_engine(builder, pool.fleet)):
                check_supply(pool, recipes)
    except MeadowError as error:
        return [Finding("warning", "build", f"its image cannot be built: {error.message}", error.hint)]
    return []


def prune_images(host: Host, fleet: Fleet, keep: Collection[str] = ()) -> None:
    """Remove this fleet's images that no container uses. The container kept for a rollback keeps its image."""
    used = {container["ImageID"] for container in host.docker.containers(all=True)}
    for image in host.docker.images():
        for name in image.get("RepoTags") or ():
            if is_image_of(fleet, name) and name not in keep and image["Id"] not in used:
                with suppress(Refusal):
                    host.docker.remove_image(name)


def is_sent_its_image(fleet: Fleet, name: str) -> bool:
    """Whether the host is another machine than the one that builds."""
    is_this_machine = name == SERVER and fleet.server.ssh is None
    return name != fleet.build.host and not (is_this_machine and fleet.build.host is None)

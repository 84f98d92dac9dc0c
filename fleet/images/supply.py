"""Gets images from where they are built to the hosts that need them, and clears the old ones away."""

import threading
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress

from fleet.config.model import Fleet
from fleet.deploy.names import Names
from fleet.hosts.crew import Crew
from fleet.hosts.disk import SLOW_DISK
from fleet.hosts.engine import Refusal
from fleet.hosts.host import Host
from fleet.hosts.throttle import Throttle
from fleet.hosts.watcher import Watcher
from fleet.images.builder import build_host, build_images
from fleet.images.context import image_name, is_image_of
from fleet.images.layers import Image, fetch_image
from fleet.images.recipe import Recipe
from fleet.images.transfer import Transfer, has_arrived
from meadow.errors import MeadowError


class Supply:
    def __init__(self, crew: Crew, watcher: Watcher) -> None:
        self._fleet = crew.fleet
        self._watcher = watcher
        self._throttle = Throttle(crew.fleet.deploy.bandwidth)
        self.source = build_host(crew)
        self._images: dict[str, Image] = {}
        self._fetching = threading.Lock()
        self.has_built = False
        # By identity, since two devices may be one machine.
        self.machines: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)

    def build(self, recipes: Collection[Recipe]) -> None:
        build_images(self.source, self._fleet, recipes, self._watcher)
        self.has_built = True

    def deliver(self, host: Host, machine: str, recipe: Recipe) -> int:
        """Returns the bytes sent."""
        name, names = image_name(self._fleet, recipe), Names(self._fleet.slug, host.name)
        with self.machines[machine]:
            if has_arrived(host, names, name):
                return 0
            if self._fleet.build.registry:
                self._watcher.say(host.name, f"pulling {name}")
                pulled = host.run('docker pull --quiet "$1"', name, limit=SLOW_DISK)
                pulled.or_fail(f"{name} could not be pulled", "Check that it reaches the registry, and `docker login`.")
                return 0
            return Transfer(host, names, self._compressed(name, recipe), self._throttle, self._watcher).run()

    def _compressed(self, name: str, recipe: Recipe) -> Image:
        with self._fetching:
            try:
                if name not in self._images:
                    self.build([recipe])
                    self._watcher.say(self.source.name, f"compressing {name}")
                    self._images[name] = fetch_image(self.source, name)
            except MeadowError as error:  # not the fault of the device that waits for it
                raise MeadowError(f"{self.source.name} gave no image: {error.message}", error.hint, "build") from error
            return self._images[name]


def prune_images(host: Host, fleet: Fleet, keep: Collection[str] = ()) -> None:
    """This fleet's images that no container uses. The container to roll back to keeps its own."""
    used = {container["ImageID"] for container in host.docker.containers(all=True)}
    for image in host.docker.images():
        for name in image.get("RepoTags") or ():
            if is_image_of(fleet, name) and name not in keep and image["Id"] not in used:
                with suppress(Refusal):
                    host.docker.remove_image(name)

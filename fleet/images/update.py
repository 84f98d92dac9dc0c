"""Updates an image when only Meadow's code has changed, by adding one small layer.

That needs no build, and no `docker save`, which always exports every layer.
"""

import json
import tarfile
from collections.abc import Collection
from datetime import UTC, datetime
from functools import partial
from multiprocessing.pool import ThreadPool

from fleet.config.sections import Fleet
from fleet.hosts.disk import SLOW_DISK
from fleet.hosts.host import Host
from fleet.hosts.watcher import Watcher
from fleet.images.archive import BLOBS, as_archive, index_files
from fleet.images.code_layer import NotOnlyCodeError, changes_layer, compile_in_image
from fleet.images.context import DEPENDENCIES_LABEL, dependencies_digest, image_name, package_sources
from fleet.images.layers import Image, add_image, add_layer, cached_image, read_layer, stored_layers
from fleet.images.recipe import Recipe
from meadow.errors import MeadowError

CHANGES = "changes to Meadow's code since the build"  # marks that layer in the image's history
AT_ONCE = 4  # sshd allows ten sessions per connection


def earlier_images(host: Host, fleet: Fleet, recipes: Collection[Recipe]) -> dict[Recipe, Image]:
    """For each image that the host lacks, return its latest with the same dependencies, if that one is cached here."""
    if fleet.build.registry:  # nothing is saved then, and Docker's own build cache serves
        return {}
    earlier = {}
    listed = sorted(host.docker.images(filters={"label": DEPENDENCIES_LABEL}), key=lambda each: -each["Created"])
    for recipe in recipes:
        name, digest = image_name(fleet, recipe), dependencies_digest(fleet, recipe)
        alike = [each for each in listed if each["Labels"][DEPENDENCIES_LABEL] == digest]
        names = [tag for each in alike for tag in each.get("RepoTags") or () if _repository(tag) == _repository(name)]
        if name not in names and (image := next(filter(None, (cached_image(host, tag) for tag in names)), None)):
            earlier[recipe] = image
    return earlier


def update_images(host: Host, fleet: Fleet, earlier: dict[Recipe, Image], watcher: Watcher) -> list[Recipe]:
    """Make the images on the host from the earlier ones, and return the recipes for which that worked."""

    def attempt(recipe: Recipe) -> bool:
        watcher.say(host.name, f"updating the code in {image_name(fleet, recipe)}")
        try:
            with host.reporting():
                _update(host, earlier[recipe], image_name(fleet, recipe))
        except (MeadowError, NotOnlyCodeError, tarfile.TarError, ValueError):  # a build succeeds, or says why not
            return False
        return True

    with ThreadPool(AT_ONCE) as threads:
        return [recipe for recipe, worked in zip(earlier, threads.map(attempt, earlier), strict=True) if worked]


def _update(host: Host, earlier: Image, name: str) -> None:
    config, now = json.loads(earlier.config), datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    history = [step for step in config.get("history", ()) if step.get("comment") != CHANGES]
    built = len(earlier.layers) - (history != config.get("history", []))  # new changes replace the earlier ones
    code, compile_files = read_layer(earlier.layers[built - 1]), partial(compile_in_image, host, earlier.name)
    layer = add_layer(changes_layer(code, package_sources(), compile_files))
    # The index names the other layers as the host has them, so that the host can still save or push the whole image.
    layers = [*stored_layers(host, earlier)[:built], layer]
    config["rootfs"]["diff_ids"] = [each.diff_id for each in layers]
    config |= {"created": now, "history": [*history, {"created": now, "comment": CHANGES}]}
    image = Image(name, json.dumps(config).encode(), layers)
    archive = as_archive(index_files(image) | {f"{BLOBS}/{layer.digest}": layer.file.read_bytes()})
    loaded = host.run("docker load --quiet", feed=[archive], limit=SLOW_DISK)
    loaded.or_fail("Docker did not load the image", "See fleet doctor.")
    add_image(host, image)


def _repository(name: str) -> str:
    return name.rpartition(":")[0]

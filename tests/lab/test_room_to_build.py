import tarfile
import uuid

import pytest

from fleet.config.sections import Build, Fleet
from fleet.hosts.pool import HostPool
from fleet.images.builder import BASE_LABEL, room_to_build
from fleet.images.context import image_name
from fleet.images.recipe import named_recipe

pytestmark = pytest.mark.docker


def test_only_an_earlier_image_of_the_same_kind_and_base_makes_a_rebuild(docker, tmp_path):
    fleet = Fleet(name=f"test-{uuid.uuid4().hex[:8]}")
    tarfile.open(tmp_path / "empty.tar", "w").close()
    earlier = [named_recipe(name, Build(packages=["humanize"])) for name in ("jetson-r32.7", "cpu-amd64")]
    gigabytes = {"jetson-r32.7": 2, "jetson-r35": 15, "cpu-amd64": 2, "cpu-arm64": 4, "server-amd64": 4}
    gigabytes |= {"evaluate-arm64": 2}
    try:
        for recipe in earlier:
            label = f"--change=LABEL {BASE_LABEL}={recipe.base}"
            docker("import", label, tmp_path / "empty.tar", image_name(fleet, recipe))
        host = HostPool(fleet).this_machine
        asked = {name: room_to_build(host, fleet, named_recipe(name, fleet.build)) / 1e9 for name in gigabytes}
    finally:
        docker("rmi", *(image_name(fleet, recipe) for recipe in earlier))
    assert asked == gigabytes


def test_a_jetsons_base_that_the_builder_has_needs_no_room_again(base_image):
    fleet = Fleet(build=Build(bases={"r35": base_image("MEADOW_BASE", "debian:trixie-slim")}))
    with HostPool(fleet) as pool:
        recipes = [named_recipe(name, fleet.build, "pytorch") for name in ("jetson-r35", "jetson-r38")]
        assert [room_to_build(pool.this_machine, fleet, recipe) / 1e9 for recipe in recipes] == [2, 23]

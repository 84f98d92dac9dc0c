"""The commands that a build gives Docker, in cases where a real one needs a registry or a broken machine."""

import io
import tarfile
from types import SimpleNamespace

import pytest

from fleet.config.sections import Build, Fleet
from fleet.hosts.engine import NotFound
from fleet.hosts.pool import HostPool
from fleet.images import builder
from fleet.images.context import context_archive, image_name
from fleet.images.recipe import named_recipe
from fleet.images.supply import Supply, build_findings
from meadow.errors import MeadowError
from tests.fleet.boards import ORIN, engine, machine

QUIET = SimpleNamespace(say=lambda *_: None)
DOCKER = """#!/bin/sh
echo "$*" >>calls
case $2 in version) exit ${NO_BUILDX:-0} ;; inspect) echo "Platforms: $PLATFORMS" ;; build) cat >/dev/null ;; esac
[ "$2" != build ] || [ -z "$FAILURE" ] || { echo "ERROR: failed to solve: $FAILURE"; exit 1; }
"""


@pytest.fixture
def build(tmp_path, monkeypatch):
    (tmp_path / "docker").write_text(DOCKER)
    (tmp_path / "docker").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.setenv("PLATFORMS", "linux/amd64, linux/arm64")
    monkeypatch.setattr(builder, "look_at_engine", lambda *_: engine(architecture="amd64"))
    monkeypatch.setattr("fleet.hosts.disk.free_space", lambda *_: 50e9)

    def run(name, **keys):
        pool = HostPool(Fleet.model_validate({"build": keys}))
        (supply := Supply(pool, QUIET)).build([recipe := named_recipe(name, pool.fleet.build)] * 2)
        return supply, image_name(pool.fleet, recipe)

    return run


def test_it_checks_buildx_emulation_and_disk_first(build, monkeypatch, tmp_path):
    for breakage, fix in [
        (lambda: monkeypatch.setattr("fleet.hosts.disk.free_space", lambda *_: 1e9), "Free some space"),
        (lambda: monkeypatch.setenv("PLATFORMS", "linux/amd64"), "qemu-user-static"),
        (lambda: monkeypatch.setenv("NO_BUILDX", "1"), "Install docker-buildx"),
        (lambda: monkeypatch.setattr(builder, "look_at_engine", lambda *_: None), "build.host"),
    ]:
        breakage()
        with pytest.raises(MeadowError) as error:
            build("cpu-arm64")
        assert fix in error.value.hint
    assert "buildx build" not in (tmp_path / "calls").read_text()


def test_with_a_registry_the_builder_pushes_and_devices_pull(build, tmp_path):
    def lacks(name):
        raise NotFound(name)

    supply, name = build("cuda-amd64", registry="registry.example/team", network="host")
    device = SimpleNamespace(name="a", run=supply.source.run, docker=SimpleNamespace(inspect_image=lacks))
    assert supply.deliver(device, "a", named_recipe("cuda-amd64", Build())) == 0
    *_, built, pushed, pulled = (tmp_path / "calls").read_text().splitlines()
    assert {f"--tag={name}", "--build-arg=LOCK=cuda", "--network=host"} <= set(built.split())
    assert f"--label={builder.BASE_LABEL}=debian:trixie-slim" in built.split()
    assert (pushed, pulled) == (f"push --quiet {name}", f"pull --quiet {name}")
    assert name.startswith("registry.example/team/meadow-meadow/cuda-amd64:")


def test_the_context_holds_the_package_the_recipes_and_the_users_packages():
    recipe = named_recipe("jetson-r35", Fleet.model_validate({"build": {"packages": ["scipy<2", "a"]}}).build)
    with tarfile.open(fileobj=io.BytesIO(context_archive(recipe))) as context:
        assert {name.split("/")[0] for name in context.getnames()} == {"Dockerfile", "app", "docker", "fleet", "locks"}
        assert context.extractfile("docker/packages.txt").read() == b"scipy<2\na\n"


@pytest.mark.parametrize(
    "failure, hint",
    [("exit code: 139", "A program crashed"), ("exit code: 137", "memory"), ("exit code: 1", "build.packages")],
)
def test_the_hint_suits_the_way_that_a_step_failed(build, monkeypatch, failure, hint):
    monkeypatch.setenv("FAILURE", f'process "/bin/sh -c install" did not complete successfully: {failure}')
    with pytest.raises(MeadowError) as error:
        build("cpu-amd64")
    assert hint in error.value.hint


@pytest.mark.parametrize("version, network", [((27, 5, 1), "default"), ((28, 0, 1), "host")])
def test_jetpack_6_builds_on_its_hosts_network_with_docker_28(build, monkeypatch, tmp_path, version, network):
    monkeypatch.setattr(builder, "look_at_engine", lambda *_: engine(version=version))
    monkeypatch.setattr(builder, "look_at_machine", lambda _: machine(ORIN))
    build("cpu-arm64")
    assert f"--network={network}" in (tmp_path / "calls").read_text()


def test_the_laptops_cache_must_have_room_before_the_build(build, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr("fleet.hosts.disk.free_space", lambda _, path: 10e9 if path == str(tmp_path) else 99e9)
    pool = HostPool(Fleet())
    assert build_findings(pool, {"pi": named_recipe("cpu-arm64", Build())}) == []
    [finding] = build_findings(pool, {"xavier": named_recipe("jetson-r35", Build())})
    assert f"in {tmp_path} on this machine, which has 10.0 GB free" in finding.message

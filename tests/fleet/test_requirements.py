"""Hosts as vendors and distributions really set them up."""

from dataclasses import replace

import pytest

from fleet.deploy.plan import Step, make_plans
from fleet.facts.docker_state import parse_engine
from fleet.facts.image_store import ImageStore
from fleet.facts.survey import Survey
from meadow.errors import MeadowError
from tests.fleet.boards import CARD, NANO, ORIN, PC, PI, XAVIER, container, engine, machine
from tests.fleet.test_plan import NEW, fleet, plan_of

NVIDIA = engine(runtimes=["nvidia"])
ROOTLESS = replace(engine(), is_rootless=True)


def server_plan(found, address="box.local:9443", **server):
    config = fleet(server={"ssh": "box", "address": address, **server})
    return make_plans(config, {"server": found})["server"]


def codes(plan):
    return [finding.code for finding in plan.warnings]


def test_dockers_store_and_rootless_mode_are_read_from_its_info():
    info = {"ServerVersion": "29.0.1", "Architecture": "x86_64", "DockerRootDir": "/ssd/docker"}
    classic = parse_engine(info | {"DriverStatus": [["Backing Filesystem", "extfs"]]}, [], [])
    info |= {"DriverStatus": [["driver-type", "io.containerd.snapshotter.v1"]], "SecurityOptions": ["name=rootless"]}
    found = parse_engine(info, [], [])
    assert [(each.has_containerd_store, each.is_rootless) for each in (classic, found)] == [
        (False, False),
        (True, True),
    ]


@pytest.mark.parametrize(
    "found, fix",
    [
        (Survey(machine(PC, docker_kind="snap", socket="denied")), "snap remove docker"),
        (Survey(machine(PC), replace(engine(), root="/var/snap/docker/common/var-lib-docker")), "snap remove docker"),
        (Survey(machine(PC, docker_kind="rootless", at_boot="disabled")), "systemctl --user enable --now docker"),
        (Survey(machine(ORIN, docker_kind="rootless"), ROOTLESS), "rootless steps"),
    ],
)
def test_a_docker_that_cannot_work_is_refused_with_the_fix(found, fix):
    refusal = plan_of(found)
    assert (refusal.code, fix in refusal.hint) == ("input", True)


@pytest.mark.parametrize("kind, warnings", [("rootless", ["docker"]), ("rootless\nlingers", [])])
def test_rootless_docker_is_used_as_it_is(kind, warnings):
    plan = plan_of(Survey(machine(PI, docker_kind=kind, at_boot="disabled"), ROOTLESS))
    assert (plan.steps, plan.spec.uid, plan.spec.groups, codes(plan)) == (NEW, 0, [], warnings)


@pytest.mark.parametrize(
    "board, lists, gpu, steps, warnings",
    [
        (NANO, "l4t.csv", None, [Step.INSTALL_CUDA], []),
        (NANO, "cuda.csv\nl4t.csv", "required", [Step.INSTALL_CUDA], []),
        (NANO, "l4t.csv", "auto", [], ["cuda_missing"]),
        (NANO, "l4t.csv", "off", [], []),
        (NANO, "cuda.csv\ncudnn.csv\nl4t.csv", None, [], []),
        (XAVIER, "l4t.csv", None, [], []),  # from r35, CUDA is in the image
    ],
)
def test_jetpack_4_needs_cuda_on_the_host(board, lists, gpu, steps, warnings):
    plan = plan_of(Survey(machine(board, host_libraries=lists), NVIDIA), fleet(training={"gpu": gpu}))
    assert (plan.steps, codes(plan)) == ([*steps, *NEW], warnings)


def test_a_server_on_jetpack_6_with_docker_28_uses_its_hosts_network():
    for board, version in ((ORIN, (27, 5, 1)), (XAVIER, (28, 0, 1)), (PC, (29, 0, 0))):
        spec = server_plan(Survey(machine(board), engine(version=version))).spec
        assert (spec.port, "--port=8443" in spec.command) == (9443, True)
    found = Survey(machine(ORIN), engine(version=(28, 0, 1)))
    spec = server_plan(found).spec
    assert (spec.port, "--port=9443" in spec.command) == (None, True)
    assert "1024 or more" in server_plan(found, "box.local:443").hint


def test_compiled_cuda_kernels_outlive_a_restart():
    found = Survey(machine(PC, cards=CARD, programs="docker nvidia-container-runtime"), NVIDIA)
    assert plan_of(found).spec.environment["CUDA_CACHE_PATH"].startswith("/state/")


@pytest.mark.parametrize(
    "board, gigabytes, changes, needs",
    [
        (XAVIER, 20, {}, "23.8 GB in /var/lib/containerd"),
        (XAVIER, 25, {}, None),
        (XAVIER, 20, {"shares_home_disk": False}, None),
        (XAVIER, 20, {"spooled": 5e9}, None),  # left by an interrupted transfer
        (PI, 1, {}, "2.0 GB"),
        (PI, 3, {}, None),
    ],
)
def test_too_little_disk_is_found_before_the_build(board, gigabytes, changes, needs):
    store = replace(ImageStore("/var/lib/containerd", gigabytes * 1e9, True), **changes)
    plan = plan_of(Survey(machine(board), NVIDIA, store=store))
    assert (plan.code == "disk" and needs in plan.message) if needs else plan.steps == NEW


def test_a_board_that_holds_the_base_is_not_asked_for_its_room_again():
    held = engine(runtimes=["nvidia"], images=["nvcr.io/nvidia/l4t-tensorflow:r35.3.1-tf2.11-py3"])
    assert plan_of(Survey(machine(XAVIER), held, store=ImageStore("/var/lib/docker", 3e9, True))).steps == NEW


@pytest.mark.parametrize(
    "data, mount",
    [
        ("file\n/home/pi/logs/x.csv", "/home/pi/logs"),
        ("folder\n/home/pi/meadow-data", "/home/pi/meadow-data"),
        ("file\n/data/x.npz", "/data"),
        ("file\n/tmp/mine/x.npz", "/tmp/mine"),
        ("file\n/home/pi/x.npz", None),
        ("folder\n/home/pi", None),
        ("file\n/srv/users/pi/x.npz", None),
        ("folder\n/srv", None),
        ("file\n/home/other/x.npz", None),
        ("file\n/home/pi/.ssh/x.npz", None),
        ("file\n/root/x.npz", None),
        ("file\n/tmp/x.npz", None),
        ("file\n/run/x.npz", None),
        ("file\n/x.npz", None),
    ],
)
def test_no_home_or_system_folder_is_mounted(data, mount):
    found = Survey(machine(PI, home="/srv/users/pi", data=data), engine())
    for plan in (plan_of(found), server_plan(found, data="x")):
        if mount:
            assert (plan.spec.data, codes(plan)) == (mount, [])
        else:
            assert isinstance(plan, MeadowError)
            assert (plan.code, "/srv/users/pi/meadow-data" in plan.hint) == ("input", True)


def test_a_container_that_has_the_home_folder_already_can_be_upgraded_with_a_warning():
    board, current = machine(PI, home="/home/pi", data="file\n/home/pi/x.npz"), container("a")
    plan = plan_of(Survey(board, engine(current), current, mounts=frozenset({"/state", "/host/home/pi"})))
    assert (plan.steps[-1], codes(plan)) == (Step.REPLACE, ["data_exposed"])
    assert plan_of(Survey(board, engine(current), current, mounts=frozenset({"/host/data"}))).code == "input"

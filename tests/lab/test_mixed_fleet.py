"""An old Jetson, a new one and a Pi without Docker, in one fleet."""

import json
import shutil

import pytest

from tests.lab.practice import statuses
from tests.support import ROOT, lines_of

pytestmark = [pytest.mark.docker, pytest.mark.slow, pytest.mark.timeout(3000)]


@pytest.fixture(scope="module")
def bases(base_image):
    return {
        "debian": base_image("MEADOW_BASE", "debian:trixie-slim"),
        "r32": base_image("MEADOW_TEST_R32", "tensorflow/tensorflow:2.6.1"),
        "r36": base_image("MEADOW_TEST_R36", "tensorflow/tensorflow:2.17.0"),
    }


@pytest.fixture(scope="module")
def lab(lab_up, bases, tmp_path_factory):
    lab = lab_up(f"r32={bases['r32']}", f"r36={bases['r36']}", "pi")
    lab.describe(tmp_path_factory.mktemp("orchard"), bases)
    lab.edit("training", "gpu", "auto")  # the stand-ins have none
    lab.fleet("deploy")
    return lab


def test_all_three_train_one_model(lab):
    record = lab.fleet("train", "--set=training.rounds=4")
    assert record["metrics"]["accuracy"] >= 0.70
    for line in lines_of(lab.folder / "runs" / record["id"]):
        examples = {name: each["train"]["examples"] for name, each in line["devices"].items()}
        assert examples == {"nano-1": 2000, "orin-1": 2000, "pi-1": 2000}


def test_the_orin_keeps_its_docker_settings_and_the_vendors_packages(lab, bases):
    settings = json.loads(lab.on("orin-1", "cat /etc/docker/daemon.json"))
    assert (settings["features"], list(settings["runtimes"])) == ({"containerd-snapshotter": True}, ["nvidia"])
    assert lab.has_the_vendors_packages("orin-1", bases["r36"])


def test_a_one_line_change_sends_under_a_megabyte_and_can_be_rolled_back(lab, tmp_path):
    shutil.copytree(ROOT / "app", tmp_path / "app")
    with (tmp_path / "app/meadow/pacing.py").open("a") as file:
        file.write("CHANGED = True\n")
    before = lab.on("pi-1", "docker ps --format {{.Image}}")
    changed = lab.fleet("deploy", "--only=pi-1", PYTHONPATH=str(tmp_path / "app"))
    assert all(0 < host["bytes_sent"] < 1e6 for host in (changed["server"], changed["devices"]["pi-1"]))
    assert lab.fleet("rollback")["devices"]["pi-1"]["image"] == before
    assert set(statuses(lab.fleet("rollback")).values()) == {"unchanged"}
    assert len(lab.on("pi-1", "docker images -q").split()) == 2
    assert set(statuses(lab.fleet("plan")).values()) == {"unchanged"}


def test_a_second_fleet_shares_the_hosts(lab):
    other = ["--set=name=other", "--set=server.address=server.local:9443", "--only=pi-1"]
    assert lab.fleet("deploy", *other)["devices"]["pi-1"]["bytes_sent"] < 1e6
    lab.fleet("down", *other, "--only=server")
    assert lab.start("status").communicate()[0].count(" online") == 4

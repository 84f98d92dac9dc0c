"""An old Jetson, a new one and a Pi without Docker, in one fleet. The tests share it."""

import json
import shutil
import signal

import numpy as np
import pytest

from tests.lab.practice import read_until, statuses
from tests.support import ROOT, colour_folders, lines_of, wait_for

pytestmark = [pytest.mark.docker, pytest.mark.slow, pytest.mark.timeout(3000)]
ENDLESS = ["--set=training.rounds=99999", "--set=training.model=logistic"]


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
    lab.without_gpus = lab.fleet("deploy", status=1)
    lab.edit("training", "gpu", "auto")  # the stand-ins have none
    lab.fleet("deploy")
    return lab


def test_all_three_train_one_model(lab):
    record = lab.fleet("train", "--set=training.rounds=4")
    assert record["metrics"]["accuracy"] >= 0.70
    for line in lines_of(lab.folder / "runs" / record["id"]):
        examples = {name: each["train"]["examples"] for name, each in line["devices"].items()}
        assert examples == {"nano-1": 2000, "orin-1": 2000, "pi-1": 2000}


def test_other_class_folders_on_each_train_a_saved_model_that_knows_every_class(lab, tmp_path):
    import keras

    held = {"nano-1": ["red", "green"], "orin-1": ["green", "blue"], "pi-1": ["blue", "red"]}
    for name, colours in held.items():
        lab.on(name, "mv /data/data.npz /data/.aside")
        lab.fleet("data", "push", colour_folders(tmp_path / name, colours), f"--only={name}")
    front = [keras.Input((8, 8, 3)), keras.layers.Rescaling(1 / 255), keras.layers.Conv2D(4, 3)]
    for name, more in (("old", []), ("new", [keras.layers.GroupNormalization(2, name="groups")])):
        keras.Sequential([*front, *more, keras.layers.Flatten(), keras.layers.Dense(3)]).save(
            tmp_path / f"{name}.keras"
        )
    try:
        counted = lab.fleet("data", "inspect")
        refused = lab.fleet(
            "train", f"--set=training.model={tmp_path}/new.keras", "--set=training.min_devices=3", status=2
        )
        record = lab.fleet("train", f"--set=training.model={tmp_path}/old.keras", "--set=training.learning_rate=0.01")
    finally:
        for name in held:
            lab.on(name, "rm -r /data/*; mv /data/.aside /data/data.npz")
    assert (counted["samples"], counted["devices"]["orin-1"]["labels"]) == (72, {"blue": 12, "green": 12})
    assert (refused["rounds_completed"], list(refused["error"]["devices"])) == (0, ["nano-1"])
    assert "the layer 'groups'" in refused["error"]["message"]
    run = lab.folder / "runs" / record["id"]
    assert all("examples" in each["train"] for each in lines_of(run)[-1]["devices"].values())
    photos = np.array([np.full((8, 8, 3), colour) for colour in ((213, 35, 35), (35, 125, 35), (35, 35, 213))])
    classes = json.loads((run / "schema.json").read_text())["classes"]
    assert [classes[best] for best in keras.models.load_model(run / "model.keras")(photos).numpy().argmax(1)] == [
        "red",
        "green",
        "blue",
    ]


def test_a_jetson_that_falls_back_to_the_cpu_fails_the_gate(lab):
    assert [lab.without_gpus["devices"][name]["error"]["code"] for name in ("nano-1", "orin-1")] == ["no_gpu"] * 2


def test_nvidias_runtime_is_registered_beside_the_users_settings(lab):
    settings = json.loads(lab.on("orin-1", "cat /etc/docker/daemon.json"))
    assert (settings["features"], list(settings["runtimes"])) == ({"containerd-snapshotter": True}, ["nvidia"])
    assert lab.inspected("nano-1", ".HostConfig.Runtime") == "nvidia"


@pytest.mark.parametrize("board, host", [("r32", "nano-1"), ("r36", "orin-1")])
def test_the_vendors_packages_are_as_they_were(lab, docker, bases, board, host):
    freeze = ["python3", "-m", "pip", "freeze", "--all"]
    before = docker("run", "--rm", "--pull=never", "--network=none", bases[board], *freeze).stdout.strip()
    assert lab.on(host, f"docker exec meadow.orchard.{host} {' '.join(freeze)}") == before


def test_doctor_warns_of_a_gpu_that_the_container_cannot_use(lab):
    examined = lab.fleet("doctor", "--only=nano-1,pi-1")["devices"]
    codes = {name: [finding["code"] for finding in each["findings"]] for name, each in examined.items()}
    assert codes == {"nano-1": ["gpu_unused"], "pi-1": []}


def test_check_reports_each_device(lab):
    (lab.folder / "new.py").write_text((lab.folder / "task.py").read_text() + "\nif (new := 1): pass\n")
    checked = lab.fleet("train", "--check", "--set=training.model=new.py", status=2)
    assert statuses(checked) == {"nano-1": "failed", "orin-1": "ok", "pi-1": "ok"}
    assert "new.py:" in checked["devices"]["nano-1"]["error"]["message"]


def test_a_run_outlives_the_laptop_and_can_be_stopped_and_resumed(lab):
    own = ["--set=devices.pi-1.training.evaluate_steps=1", "--only=pi-1,nano-1"]
    first = lab.start("train", *ENDLESS, *own)
    run_id = read_until(first, "Started run").split()[-1]
    read_until(first, "Round 1/")
    first.kill()
    first.communicate()

    logs, second = lab.start("logs", "-f", "-n0", "pi-1"), lab.start("train")
    assert run_id in read_until(second, "Attaching")
    assert read_until(logs, "Trained on 2000").startswith("pi-1 |")
    logs.send_signal(signal.SIGINT)
    logs.communicate()
    assert lab.fleet("train", "--set=training.rounds=2", status=1)["error"]["code"] == "server_busy"
    detached = lab.fleet("train", "--detach")
    assert (detached["id"], detached["started"], detached["busy"]) == (run_id, False, "training")
    assert "--during-run" in lab.fleet("deploy", "--set=devices.pi-1.data=/data/data.npz", status=1)["error"]["hint"]
    assert lab.fleet("stop")["status"] == "stopped"
    assert "The run was stopped" in second.communicate()[0]

    done = lab.fleet("runs")["runs"][-1]["rounds_completed"]
    assert lab.fleet("train", "--resume", f"--set=training.rounds={done + 2}", *own)["id"] == run_id
    assert lab.fleet("pull", run_id, "--out=copy")["status"] == "completed"
    devices = lines_of(lab.folder / "copy")[-1]["devices"]
    assert {name: each["evaluate"]["examples"] for name, each in devices.items()} == {"nano-1": 334, "pi-1": 32}


def test_a_broken_image_rolls_back(lab, docker, bases):
    recipe = f"FROM {bases['r32']}\nRUN python3 -m pip uninstall -qy numpy"
    docker("buildx", "build", "--load", "--network=none", "-t", "meadow-test/broken", "-", input=recipe)
    before = lab.inspected("nano-1", ".Id")
    error = lab.fleet("deploy", "--set=build.bases.r32=meadow-test/broken", status=1)["devices"]["nano-1"]["error"]
    assert "It was rolled back" in error["message"]
    assert "The container's log" in error["message"]
    assert lab.inspected("nano-1", ".Id") == before
    wait_for(lab.all_online)


def test_a_one_line_change_sends_only_that_file_and_can_be_rolled_back(lab, tmp_path):
    shutil.copytree(ROOT / "app", tmp_path / "app")
    with (tmp_path / "app/meadow/protocol/pacing.py").open("a") as file:
        file.write("CHANGED = True\n")
    before = lab.inspected("pi-1", ".Config.Image")
    changed = lab.fleet("deploy", "--only=pi-1", PYTHONPATH=str(tmp_path / "app"))
    assert all(0 < host["bytes_sent"] < 1e4 for host in (changed["server"], changed["devices"]["pi-1"]))
    assert "building" not in lab.said and "compressing" not in lab.said
    show = "docker exec meadow.orchard.pi-1 python -c 'from meadow.protocol.pacing import CHANGED; print(CHANGED)'"
    assert lab.on("pi-1", show) == "True"
    assert lab.fleet("rollback")["devices"]["pi-1"]["image"] == before
    assert set(statuses(lab.fleet("rollback")).values()) == {"unchanged"}
    assert len(lab.on("pi-1", "docker images -q").split()) == 2
    assert set(statuses(lab.fleet("plan")).values()) == {"unchanged"}


def test_a_host_that_is_down_stops_no_other_and_is_caught_up(lab):
    lab.on("pi-1", "sync")
    lab.power("pi-1", on=False)
    moved = [f"--set=devices.{name}.data=/data/data.npz" for name in ("nano-1", "pi-1")]
    try:
        partly = statuses(lab.fleet("deploy", *moved, status=3))
    finally:
        lab.power("pi-1", on=True)
    assert (partly["nano-1"], partly["pi-1"]) == ("changed", "offline")
    wait_for(lab.all_online)  # by itself
    later = statuses(lab.fleet("deploy", *moved))
    assert (later["nano-1"], later["pi-1"]) == ("unchanged", "changed")


def test_a_second_fleet_shares_the_hosts(lab):
    other = ["--set=name=other", "--set=server.address=server.local:9443", "--only=pi-1"]
    assert lab.fleet("deploy", *other)["devices"]["pi-1"]["bytes_sent"] < 1e6
    lab.fleet("down", *other, "--only=server")
    assert lab.all_online()


def test_remove_revokes_a_device_that_is_offline(lab):
    lab.power("nano-1", on=False)
    assert statuses(lab.fleet("remove", "nano-1", "orin-1", status=3)) == {"nano-1": "offline", "orin-1": "removed"}
    assert lab.on("server", "docker exec meadow.orchard.server ls /state/roster") == "pi-1.pub"
    assert "nano-1: {ssh: nano-1" not in (lab.folder / "fleet.yaml").read_text()
    lab.power("nano-1", on=True)
    last_words = "docker logs --tail 1 meadow.orchard.nano-1 2>&1"
    wait_for(lambda: "has not accepted this device's key" in lab.on("nano-1", last_words, check=False))

"""One fleet from bare hosts to a trained model, and what can happen to it afterwards. The tests share it."""

import shutil
import signal

import pytest

from tests.lab.practice import statuses
from tests.support import lines_of, record_of, wait_for

pytestmark = [pytest.mark.docker, pytest.mark.timeout(1800)]
DEVICES = ["nano-1", "pi-1"]
ENDLESS = ["--set=training.rounds=99999", "--set=training.model=logistic"]
PI = "meadow.orchard.pi-1"


@pytest.fixture(scope="module")
def bases(base_image):
    return {
        "debian": base_image("MEADOW_BASE", "debian:trixie-slim"),
        "r32": base_image("MEADOW_TEST_R32", "tensorflow/tensorflow:2.6.1"),
    }


@pytest.fixture(scope="module")
def lab(lab_up, bases, tmp_path_factory):
    """After init, add and deploy."""
    lab = lab_up(f"r32={bases['r32']}", "pi")
    lab.describe(tmp_path_factory.mktemp("orchard"), bases)
    lab.planned = lab.fleet("plan")
    lab.had_docker = lab.on("pi-1", "command -v docker", check=False)
    lab.without_gpus = lab.fleet("deploy", status=1)
    lab.edit("training", "gpu", "auto")  # the stand-in has none
    lab.fleet("deploy")
    return lab


def inspected(lab, host, what, name=None):
    return lab.on(host, f"docker inspect --format '{{{{{what}}}}}' {name or f'meadow.orchard.{host}'}")


def all_online(lab):
    status = lab.start("status")
    return status.communicate()[0].count(" online") == 3


def read_until(process, words):
    for line in process.stdout:
        if words in line:
            return line
    pytest.fail(process.stderr.read())


def test_the_four_commands_end_with_a_trained_model_on_the_laptop(lab):
    record = lab.fleet("train", "--set=training.rounds=2")
    run = lab.folder / "runs" / record["id"]
    assert record["metrics"]["accuracy"] >= 0.70
    assert record_of(run)["status"] == "completed"
    assert (run / "model.keras").stat().st_size > 100_000
    assert [{name: each["train"]["examples"] for name, each in line["devices"].items()} for line in lines_of(run)] == [
        dict.fromkeys(DEVICES, 3000)
    ] * 2


def test_the_plan_changed_nothing_and_deploy_did_what_it_said(lab):
    assert not lab.had_docker
    assert lab.planned["devices"]["pi-1"]["steps"] == lab.without_gpus["devices"]["pi-1"]["steps"]
    assert inspected(lab, "nano-1", ".HostConfig.Runtime") == "nvidia"


def test_a_jetson_that_falls_back_to_the_cpu_fails_the_gate(lab):
    assert lab.without_gpus["devices"]["nano-1"]["error"]["code"] == "no_gpu"


def test_containers_run_as_the_user_with_their_data_read_only(lab):
    inside = lab.on(
        "pi-1", f"docker exec {PI} sh -c 'id -u; stat -c %a /state/key /host/data; touch /host/data/x 2>&1'", False
    )
    assert inside.split("\n")[:3] == ["1500", "600", "700"]
    assert "Read-only" in inside
    assert int(lab.on("pi-1", f"docker image inspect -f '{{{{.Size}}}}' {inspected(lab, 'pi-1', '.Image')}")) <= 1.4e9


def test_the_vendors_packages_are_as_they_were(lab, bases):
    assert lab.has_the_vendors_packages("nano-1", bases["r32"])


def test_with_nothing_to_do_nothing_changes_even_from_a_new_laptop(lab, tmp_path):
    started = [inspected(lab, host, ".State.StartedAt") for host in ("server", *DEVICES)]
    shutil.copy(lab.folder / "fleet.yaml", tmp_path)
    again = lab.fleet("deploy", cwd=tmp_path, XDG_CACHE_HOME=str(tmp_path), DOCKER_HOST=f"unix://{tmp_path}/none")
    assert set(statuses(again).values()) == {"unchanged"}
    assert [inspected(lab, host, ".State.StartedAt") for host in ("server", *DEVICES)] == started


def test_doctor_warns_of_a_gpu_that_the_container_cannot_use(lab):
    examined = lab.fleet("doctor", "--only=nano-1,pi-1")["devices"]
    codes = {name: [finding["code"] for finding in each["findings"]] for name, each in examined.items()}
    assert codes == {"nano-1": ["gpu_unused"], "pi-1": []}


def test_check_reports_each_device(lab):
    (lab.folder / "new.py").write_text((lab.folder / "task.py").read_text() + "\nif (new := 1): pass\n")
    checked = lab.fleet("train", "--check", "--set=training.model=new.py", status=2)
    assert statuses(checked) == {"nano-1": "failed", "pi-1": "ok"}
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
    assert read_until(logs, "Trained on 3000").startswith("pi-1 |")
    logs.send_signal(signal.SIGINT)
    logs.communicate()
    assert lab.fleet("train", "--set=training.rounds=2", status=1)["error"]["code"] == "server_busy"
    assert "--during-run" in lab.fleet("deploy", "--set=devices.pi-1.data=/data/data.npz", status=1)["error"]["hint"]
    assert lab.fleet("stop")["status"] == "stopped"
    assert "The run was stopped" in second.communicate()[0]

    done = lab.fleet("runs")["runs"][-1]["rounds_completed"]
    assert lab.fleet("train", "--resume", f"--set=training.rounds={done + 2}", *own)["id"] == run_id
    assert lab.fleet("pull", run_id, "--out=copy")["status"] == "completed"
    devices = lines_of(lab.folder / "copy")[-1]["devices"]
    assert {name: each["evaluate"]["examples"] for name, each in devices.items()} == {"nano-1": 500, "pi-1": 32}


def test_a_broken_image_rolls_back(lab, docker, bases):
    recipe = f"FROM {bases['r32']}\nRUN python3 -m pip uninstall -qy numpy"
    docker("buildx", "build", "--load", "--network=none", "-t", "meadow-test/broken", "-", input=recipe)
    before = inspected(lab, "nano-1", ".Id")
    error = lab.fleet("deploy", "--set=build.bases.r32=meadow-test/broken", status=1)["devices"]["nano-1"]["error"]
    assert "It was rolled back" in error["message"]
    assert "The container's log" in error["message"]
    assert inspected(lab, "nano-1", ".Id") == before
    wait_for(lambda: all_online(lab))


def test_a_deploy_that_is_killed_is_finished_by_the_next(lab):
    moved = "--set=devices.pi-1.data=/data/data.npz"
    killed = lab.start("deploy", moved)
    read_until(killed, "pi-1: starting")
    assert "for deploy since" in lab.fleet("down", status=1)["error"]["message"]
    killed.kill()
    killed.communicate()
    assert statuses(lab.fleet("deploy"))["pi-1"] == "changed"
    assert lab.on("pi-1", "docker ps --format {{.Names}}") == PI
    assert len(lab.on("pi-1", "docker ps -aq").split()) == 2


def test_a_board_that_loses_power_at_the_gate_is_rolled_back_and_stops_the_rollout(lab):
    before = inspected(lab, "pi-1", ".Id")
    deploy = lab.start("deploy", "--set=devices.pi-1.data=/data/data.npz")
    read_until(deploy, "pi-1: online")
    lab.power("pi-1", on=False)
    lab.power("pi-1", on=True)
    assert "It was rolled back" in deploy.communicate()[0]
    assert (deploy.returncode, inspected(lab, "pi-1", ".Id")) == (1, before)


def test_a_missed_look_up_of_a_local_name_changes_nothing(lab):
    lab.on("pi-1", "ln -s /bin/false /usr/local/bin/getent")
    try:
        assert statuses(lab.fleet("plan"))["pi-1"] == "unchanged"
    finally:
        lab.on("pi-1", "rm /usr/local/bin/getent")


def test_a_host_that_is_down_stops_no_other_and_is_caught_up(lab):
    lab.on("pi-1", "sync")
    lab.power("pi-1", on=False)
    moved = [f"--set=devices.{name}.data=/data/data.npz" for name in ("nano-1", "pi-1")]
    try:
        partly = statuses(lab.fleet("deploy", *moved, status=3))
    finally:
        lab.power("pi-1", on=True)
    assert (partly["nano-1"], partly["pi-1"]) == ("changed", "offline")
    wait_for(lambda: all_online(lab))  # by itself
    later = statuses(lab.fleet("deploy", *moved))
    assert (later["nano-1"], later["pi-1"]) == ("unchanged", "changed")


def test_down_keeps_the_runs_and_remove_revokes_an_offline_device(lab):
    runs = lab.fleet("runs")
    lab.fleet("down", "--only=server")
    assert lab.fleet("doctor", "--only=pi-1", status=1)["devices"]["pi-1"]["findings"][0]["code"] == "refused"
    lab.fleet("deploy", "--only=server")
    assert lab.fleet("runs") == runs

    lab.power("nano-1", on=False)
    assert statuses(lab.fleet("remove", "nano-1", "pi-1", status=3)) == {"nano-1": "offline", "pi-1": "removed"}
    assert lab.on("pi-1", "docker ps -aq; docker volume ls -q; docker images -q; ls /data") == "data.npz"
    assert lab.on("server", "docker exec meadow.orchard.server ls /state/roster") == ""
    assert "nano-1: {ssh: nano-1" not in (lab.folder / "fleet.yaml").read_text()
    lab.power("nano-1", on=True)
    last_words = "docker logs --tail 1 meadow.orchard.nano-1 2>&1"
    wait_for(lambda: "has not accepted this device's key" in lab.on("nano-1", last_words, check=False))

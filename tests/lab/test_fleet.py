"""A server and a Pi, from bare hosts to a trained model, and what can happen afterwards. The tests share them."""

import re
import shutil

import pytest

from tests.lab.practice import read_until, statuses
from tests.support import lines_of, record_of, wait_for

pytestmark = [pytest.mark.docker, pytest.mark.timeout(1800)]
MOVED = "--set=devices.pi-1.data=/data/data.npz"
PI = "meadow.orchard.pi-1"


@pytest.fixture(scope="module")
def lab(lab_up, base_image, tmp_path_factory):
    """After init, add and deploy."""
    lab = lab_up("pi")
    lab.describe(tmp_path_factory.mktemp("orchard"), {"debian": base_image("MEADOW_BASE", "debian:trixie-slim")})
    lab.planned = lab.fleet("plan")
    lab.had_docker = lab.on("pi-1", "command -v docker", check=False)
    lab.deployed = lab.fleet("deploy")
    return lab


def test_the_four_commands_end_with_a_trained_model_on_the_laptop(lab):
    record = lab.fleet("train", "--set=training.rounds=2")
    run = lab.folder / "runs" / record["id"]
    assert record["metrics"]["accuracy"] >= 0.70
    assert record_of(run)["status"] == "completed"
    assert (run / "model.keras").stat().st_size > 100_000
    assert [line["devices"]["pi-1"]["train"]["examples"] for line in lines_of(run)] == [6000] * 2
    figures = lab.fleet("status")["devices"]["pi-1"]
    assert (figures["last_round"], "cpu_load" in figures["sensors"]) == (
        lines_of(run)[-1]["devices"]["pi-1"]["telemetry"],
        True,
    )


@pytest.mark.slow
def test_the_self_test_passes_leaves_all_as_it_was_and_its_report_names_nothing(lab):
    def stored():
        listing = "docker exec meadow.orchard.%s find /state -type f -not -path '*/cache/*' -exec cksum {} +"
        return [sorted(lab.on(host, listing % host).splitlines()) for host in lab.containers]

    before = stored()
    figures = lab.fleet("selftest")["devices"]["pi-1"]
    assert (figures["status"], figures["computed_on"], figures["difference"] < 1e-4) == ("ok", "CPU:0", True)
    assert (figures["peak_memory_bytes"] > 1e8, figures["export"]["difference"] < 1e-4) == (True, True)
    assert stored() == before
    report = (lab.folder / "selftest.md").read_text()
    assert "Device 1: passed" in report
    assert not re.search(r"pi-1|orchard|server\.local|/data|\d+\.\d+\.\d+\.\d+", report)


def test_a_data_file_in_the_home_folder_is_refused_before_anything_changes(lab):
    lab.on("pi-1", "install -o lab /data/data.npz /home/lab/x.npz")
    before, home = lab.inspected("pi-1", ".Id"), "--set=devices.pi-1.data=~/x.npz"
    for command in ("plan", "deploy"):
        assert "/home/lab/meadow-data" in lab.fleet(command, home, status=2)["devices"]["pi-1"]["error"]["hint"]
    assert lab.inspected("pi-1", ".Id") == before


def test_inspect_counts_what_the_device_holds(lab):
    counted = lab.fleet("data", "inspect")
    assert (counted["users"], counted["samples"], len(counted["devices"]["pi-1"]["labels"])) == (1, 7000, 10)


def test_the_plan_changed_nothing_and_deploy_did_what_it_said(lab):
    assert not lab.had_docker
    assert lab.planned["devices"]["pi-1"]["steps"] == lab.deployed["devices"]["pi-1"]["steps"]


def test_containers_run_as_the_user_with_their_data_read_only(lab):
    inside = lab.on(
        "pi-1", f"docker exec {PI} sh -c 'id -u; stat -c %a /state/key /host/data; touch /host/data/x 2>&1'", False
    )
    assert inside.split("\n")[:3] == ["1500", "600", "700"]
    assert "Read-only" in inside
    assert int(lab.on("pi-1", f"docker image inspect -f '{{{{.Size}}}}' {lab.inspected('pi-1', '.Image')}")) <= 1.4e9


def test_every_process_runs_without_root_or_capabilities_on_a_read_only_root_with_rotated_logs(lab):
    for host in lab.containers:
        rights = lab.on(
            host, f"docker exec meadow.orchard.{host} sh -c 'grep -hE \"^(Uid|Cap|NoNew)\" /proc/[0-9]*/status'"
        )
        assert {tuple(line.split()[1:]) for line in rights.splitlines()} == {("1500",) * 4, ("0" * 16,), ("1",)}
        assert lab.inspected(host, ".HostConfig.ReadonlyRootfs") == "true"
        assert lab.inspected(host, ".HostConfig.LogConfig.Config") == "map[max-file:2 max-size:5m]"


def test_with_nothing_to_do_nothing_changes_even_from_a_new_laptop(lab, tmp_path):
    started = [lab.inspected(host, ".State.StartedAt") for host in lab.containers]
    shutil.copy(lab.folder / "fleet.yaml", tmp_path)
    again = lab.fleet("deploy", cwd=tmp_path, XDG_CACHE_HOME=str(tmp_path), DOCKER_HOST=f"unix://{tmp_path}/none")
    assert set(statuses(again).values()) == {"unchanged"}
    assert [lab.inspected(host, ".State.StartedAt") for host in lab.containers] == started


def test_a_device_that_fails_the_gate_is_rolled_back(lab):
    before = lab.inspected("pi-1", ".Id")
    error = lab.fleet("deploy", MOVED, "--set=training.gpu=required", status=1)["devices"]["pi-1"]["error"]
    assert error["code"] == "no_gpu"
    assert "It was rolled back" in error["message"]
    assert (lab.inspected("pi-1", ".Id"), lab.inspected("pi-1", ".State.Status")) == (before, "running")


def test_a_deploy_that_is_killed_is_finished_by_the_next(lab):
    killed = lab.start("deploy", MOVED)
    read_until(killed, "pi-1: starting")
    assert "for deploy since" in lab.fleet("down", status=1)["error"]["message"]
    killed.kill()
    killed.communicate()
    assert statuses(lab.fleet("deploy"))["pi-1"] == "changed"
    assert lab.on("pi-1", "docker ps --format {{.Names}}") == PI
    assert "meadow-next" not in lab.on("pi-1", "docker ps -a --format {{.Names}}")


def test_a_board_that_loses_power_at_the_gate_is_rolled_back_and_stops_the_rollout(lab):
    before = lab.inspected("pi-1", ".Id")
    deploy = lab.start("deploy", MOVED)
    read_until(deploy, "pi-1: online")
    lab.power("pi-1", on=False)
    lab.power("pi-1", on=True)
    assert "It was rolled back" in deploy.communicate()[0]
    assert (deploy.returncode, lab.inspected("pi-1", ".Id")) == (1, before)


def test_a_missed_look_up_of_a_local_name_changes_nothing(lab):
    lab.on("pi-1", "ln -s /bin/false /usr/local/bin/getent")
    try:
        assert statuses(lab.fleet("plan"))["pi-1"] == "unchanged"
    finally:
        lab.on("pi-1", "rm /usr/local/bin/getent")


def test_a_host_that_is_down_gives_status_3_and_comes_back_by_itself(lab):
    lab.on("pi-1", "sync")
    lab.power("pi-1", on=False)
    try:
        assert statuses(lab.fleet("deploy", status=3)) == {"server": "unchanged", "pi-1": "offline"}
    finally:
        lab.power("pi-1", on=True)
    wait_for(lab.all_online)


def test_down_keeps_the_runs_and_remove_keeps_only_the_data(lab):
    runs = lab.fleet("runs")
    lab.fleet("down", "--only=server")
    assert lab.fleet("doctor", "--only=pi-1", status=1)["devices"]["pi-1"]["findings"][0]["code"] == "refused"
    lab.fleet("deploy", "--only=server")
    assert lab.fleet("runs") == runs

    assert statuses(lab.fleet("remove", "pi-1")) == {"pi-1": "removed"}
    assert lab.on("pi-1", "docker ps -aq; docker volume ls -q; docker images -q; ls /data") == "data.npz"
    assert lab.on("server", "docker exec meadow.orchard.server ls /state/roster") == ""

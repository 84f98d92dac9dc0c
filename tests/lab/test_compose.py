import json
import os
import re
import uuid

import pytest

from tests.support import ROOT, copy_checkout, lines_of, record_of, wait_for

pytestmark = [pytest.mark.docker, pytest.mark.timeout(1500)]
DEVICES = ["device-1", "device-2", "device-3"]

PROBE = """
import http.client, ssl, sys
trust = ssl.create_default_context(cafile="/shared/ca.crt")
for path in sys.argv[1:]:
    connection = http.client.HTTPSConnection("server", 8443, context=trust)
    connection.request("POST", path, b"", {"content-type": "application/protobuf"})
    print(connection.getresponse().status)
"""


@pytest.fixture
def compose(docker, base_image, tmp_path):
    """`docker compose` in a copy of the checkout."""
    copy_checkout(tmp_path).chmod(0o755)
    environment = os.environ | {
        "MEADOW_BASE": base_image("MEADOW_BASE", "debian:trixie-slim"),
        "MEADOW_OFFLINE": "true",
        "MEADOW_BUILD_NETWORK": "host",
        "COMPOSE_PROJECT_NAME": f"meadow-test-{uuid.uuid4().hex[:8]}",
    }

    def run(*arguments, meadow_args="", check=True, framework=""):
        chosen = {"MEADOW_ARGS": meadow_args, "MEADOW_FRAMEWORK": framework}
        return docker("compose", *arguments, cwd=tmp_path, env=environment | chosen, check=check)

    yield run
    run("down", "--volumes", "--rmi=local", "--timeout=1")


def owners(folder):
    return {path.lstat().st_uid for path in (folder, *folder.rglob("*"))}


def test_no_host_network_unless_it_is_asked_for(docker):
    plain = {name: value for name, value in os.environ.items() if not name.startswith("MEADOW_")}
    for asked, network in (({}, "default"), ({"MEADOW_BUILD_NETWORK": "host"}, "host")):
        config = docker("compose", "config", "--format=json", cwd=ROOT, env=plain | asked).stdout
        services = json.loads(config)["services"].values()
        assert {(each["build"]["network"], each.get("network_mode")) for each in services} == {(network, None)}


def test_up_trains_the_default_job_and_ends_with_the_runs_status(compose, tmp_path):
    output = compose("up", "--exit-code-from", "server").stdout
    (run,) = (tmp_path / "runs").iterdir()
    assert f"The model is in runs/{run.name}/model.keras" in output
    assert record_of(run)["metrics"]["accuracy"] >= 0.75
    assert [list(line["devices"]) for line in lines_of(run)] == [DEVICES] * 10
    assert owners(tmp_path / "runs") == {os.getuid()}

    (tmp_path / "fleet.yaml").write_text("training: {round: 1}")
    failed = compose("up", "--exit-code-from", "server", check=False)
    assert failed.returncode == 2
    assert "fleet.yaml:1" in failed.stdout + failed.stderr


@pytest.mark.slow
def test_a_signed_run_pins_the_devices_keys_and_budgets(compose, tmp_path):
    training = {"model": "logistic", "rounds": 1, "privacy": {"epsilon": 3}, "secure_aggregation": True}
    config = {"signed_jobs": True, "devices": {"device-1": {"privacy_budget": 4}}, "training": training}
    (tmp_path / "fleet.yaml").write_text(json.dumps(config))
    compose("up", "--exit-code-from", "server")
    (run,) = (tmp_path / "runs").iterdir()
    assert (record_of(run)["status"], "signature" in record_of(run)) == ("completed", True)
    again = compose("up", "--exit-code-from", "server", check=False)
    assert again.returncode == 1
    assert "privacy_budget" in again.stdout + again.stderr


@pytest.mark.slow
def test_pytorchs_images_train_the_default_job_and_are_no_larger_than_tensorflows(compose, docker, tmp_path):
    output = compose("up", "--exit-code-from", "server", framework="pytorch").stdout
    (run,) = (tmp_path / "runs").iterdir()
    assert f"The model is in runs/{run.name}/model.pt" in output
    print(accuracy := record_of(run)["metrics"]["accuracy"])
    assert accuracy >= 0.80
    assert [list(line["devices"]) for line in lines_of(run)] == [DEVICES] * 10

    image = compose("images", "--quiet", "device-1").stdout.strip()
    assert int(docker("image", "inspect", "-f", "{{.Size}}", image).stdout) <= 1.27e9
    packages = docker("run", "--rm", "--network=none", "--entrypoint=ls", image, "/opt/meadow/packages").stdout
    assert not re.search("tensorflow|keras|litert|nvidia", packages)


@pytest.mark.slow
def test_devices_wait_for_a_server_that_runs_as_the_user_behind_nginx(compose, docker, tmp_path):
    if os.getuid() == 0:
        os.chown(tmp_path, 1234, 1234)
    compose("up", "--detach", *DEVICES)
    wait_for(lambda: compose("logs").stdout.count("Waiting for the server") == 3)
    compose("up", "--detach", "server", meadow_args="--set training.rounds=9999 --set training.model=logistic")
    run = wait_for(lambda: next(tmp_path.glob("runs/*"), None))
    assert all("examples" in device["train"] for device in wait_for(lambda: lines_of(run))[0]["devices"].values())

    for service in ("server", "device-1"):
        rows = docker("top", compose("ps", "--quiet", service).stdout.strip(), "-o", "pid,uid,comm").stdout.splitlines()
        # Where Docker shows the checkout as root's, one process stays root to hand the run back.
        assert sum(row.split()[1] == "0" for row in rows[1:]) <= (os.getuid() != 0 and service == "server")
        assert any("nginx" in row for row in rows) == (service == "server")

    paths = ["/v1/fleet/pull-messages", "/v1/control/list-nodes", "/v1/fleet/../control/list-nodes", "/docs"]
    assert compose("exec", "-T", "device-1", "python", "-c", PROBE, *paths).stdout.split() == [
        "401",
        "404",
        "404",
        "404",
    ]

    compose("stop", "server")
    compose("stop")
    assert set(compose("ps", "--all", "--format", "{{.ExitCode}}").stdout.split()) == {"0", "130"}
    assert record_of(run)["status"] == "stopped"
    assert owners(tmp_path / "runs") == {tmp_path.stat().st_uid}

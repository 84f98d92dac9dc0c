import json
import os
import subprocess
import uuid

import pytest

from meadow.keys import device_key, public_line
from meadow.runs.folder import RunFolder
from meadow.runs.record import UNFINISHED
from meadow.settings import Training
from tests.lab.practice import FLEET
from tests.support import lines_of, record_of, small_images, wait_for

pytestmark = [pytest.mark.docker, pytest.mark.slow, pytest.mark.timeout(3000)]


@pytest.fixture
def build(base_image, tmp_path):
    """By its name in `fleet build --image`. An arm64 Debian stands in for NVIDIA's base."""

    def build_image(name, *settings):
        bases = {"debian": base_image("MEADOW_BASE", "debian:trixie-slim")}
        if not name.endswith("amd64"):
            bases["debian-arm64"] = bases["r32"] = base_image("MEADOW_TEST_ARM64_BASE", "arm64v8/debian:trixie-slim")
        options = ["--set=name=test", "--set=build.network=host", f"--set=build.bases={json.dumps(bases)}"]
        options += [f"--set={setting}" for setting in settings]
        command = [FLEET, "build", "--json", f"--image={name}", *options]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)["images"][name]

    return build_image


@pytest.fixture
def start_pair(docker, build, tmp_path):
    """Starts a server with a run waiting, and one device. Returns the server's container and the run's folder."""
    name, state, device = f"meadow-test-{uuid.uuid4().hex[:8]}", tmp_path / "state", tmp_path / "device"

    def start(client, settings):
        (run := RunFolder(state / "runs/first")).path.mkdir(parents=True)
        run.create("first", settings)
        (state / "roster").mkdir()
        (state / "roster/pi.pub").write_bytes(public_line(device_key(device / "key")))
        small_images(device / "data.npz")
        common = ["run", "--detach", "--pull=never", f"--network={name}", f"--user={os.getuid()}"]
        server_image, client_image = build("server-amd64"), build(client)
        docker(*common, f"--name={name}", "-v", f"{state}:/state", server_image, "--state=/state", f"--address={name}")
        docker(
            *(*common, f"--name={name}-pi", "-v", f"{device}:/state", "-v", f"{state}:/server:ro"),
            *(f"--platform=linux/{client[-5:]}", client_image),
            *(f"--server={name}:8443", "--ca=/server/tls/ca.crt", "--state=/state", "--data=/state/data.npz"),
        )
        return name, run.path

    docker("network", "create", "--internal", name)
    yield start
    docker("rm", "--force", name, f"{name}-pi", check=False)
    docker("network", "rm", name)


def test_the_server_image_takes_up_an_unfinished_run_after_a_power_cut(docker, start_pair):
    server, run = start_pair("cpu-amd64", Training(model="logistic", rounds=60))
    wait_for(lambda: lines_of(run))
    docker("kill", server)
    assert record_of(run)["status"] == "running"
    docker("start", server)
    wait_for(lambda: record_of(run)["status"] != "running")
    assert record_of(run)["status"] == "completed"
    assert [line["round"] for line in lines_of(run)] == list(range(1, 61))

    docker("exec", server, "sh", "-c", "kill $(cat /tmp/*/nginx/nginx.pid /dev/null | tail -n 1)")
    assert docker("wait", server, timeout=60).stdout.strip() == "1"


@pytest.mark.parametrize("client", ["cpu-arm64", "cuda-amd64"])
def test_the_image_trains_a_round(start_pair, client):
    _, run = start_pair(client, Training(rounds=1, epochs=10, deadline="30m"))
    wait_for(lambda: record_of(run)["status"] not in UNFINISHED, limit=2000)
    assert record_of(run)["error"] is None
    assert record_of(run)["metrics"]["accuracy"] > 0.9


def test_the_pis_image_is_small_enough(docker, build):
    assert int(docker("image", "inspect", "-f", "{{.Size}}", build("cpu-arm64")).stdout) <= 1.4e9


@pytest.mark.parametrize(
    "image, modules",
    [
        ("server-arm64", "meadow.server.launcher, meadow.trainer.tensorflow.backend, soundfile, soxr"),
        ("jetson-r32.7", "ssl, meadow.client.node, soundfile, soxr"),
    ],
)
def test_the_image_builds_for_arm64_and_imports_what_it_runs(docker, build, image, modules):
    code = f"import os, platform, {modules}; print(platform.machine(), os.getuid())"
    options = ["--rm", "--pull=never", "--network=none", "--platform=linux/arm64"]
    done = docker("run", *options, "--entrypoint=/opt/meadow/bin/python", build(image), "-I", "-c", code)
    assert done.stdout.split() == ["aarch64", "10001"]

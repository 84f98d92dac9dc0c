import os
import uuid

import pytest

from meadow.keys import device_key, public_line
from meadow.server.run_folder import RunFolder
from meadow.settings import Training
from tests.support import ROOT, lines_of, record_of, small_images, wait_for

pytestmark = [pytest.mark.docker, pytest.mark.timeout(1800)]


@pytest.fixture
def build(docker, base_image):
    def build_image(kind, platform=None, base=None):
        native, tag = base_image("MEADOW_BASE", "debian:trixie-slim"), f"meadow-test/{kind}:{platform or 'native'}"
        docker(
            *("buildx", "build", "--network=host", "--load", "-f", ROOT / f"Dockerfile.{kind}", "-t", tag, ROOT),
            *(f"--build-arg=BASE={base or native}", f"--build-arg=BUILD_BASE={native}"),
            *([f"--platform=linux/{platform}"] if platform else []),
        )
        return tag

    return build_image


def test_the_server_image_takes_up_an_unfinished_run_after_a_power_cut(docker, build, tmp_path):
    name = f"meadow-test-{uuid.uuid4().hex[:8]}"
    state, device = tmp_path / "state", tmp_path / "device"
    (run := RunFolder(state / "runs/first")).path.mkdir(parents=True)
    run.create("first", Training(model="logistic", rounds=60))
    (state / "roster").mkdir()
    (state / "roster/pi.pub").write_bytes(public_line(device_key(device / "key")))
    small_images(device / "data.npz")
    common = ["run", "--detach", "--pull=never", f"--network={name}", f"--user={os.getuid()}"]
    server_image, client_image = build("server"), build("client")
    docker("network", "create", "--internal", name)
    try:
        docker(*common, f"--name={name}", "-v", f"{state}:/state", server_image, "--state=/state", f"--address={name}")
        docker(
            *(*common, f"--name={name}-pi", "-v", f"{device}:/state", "-v", f"{state}:/server:ro", client_image),
            *(f"--server={name}:8443", "--ca=/server/tls/ca.crt", "--state=/state", "--data=/state/data.npz"),
        )
        wait_for(lambda: lines_of(run.path))
        docker("kill", name)
        assert record_of(run.path)["status"] == "running"
        docker("start", name)
        wait_for(lambda: record_of(run.path)["status"] != "running")
        assert record_of(run.path)["status"] == "completed"
        assert [line["round"] for line in lines_of(run.path)] == list(range(1, 61))

        docker("exec", name, "sh", "-c", "kill $(cat /tmp/*/nginx/nginx.pid /dev/null | tail -n 1)")
        assert docker("wait", name, timeout=60).stdout.strip() == "1"
    finally:
        docker("rm", "--force", name, f"{name}-pi", check=False)
        docker("network", "rm", name)


@pytest.mark.slow
@pytest.mark.parametrize("kind, module", [("server", "meadow.server.launcher"), ("client", "meadow.client.node")])
def test_the_image_builds_for_arm64_and_imports_what_it_runs(docker, base_image, build, kind, module):
    image = build(kind, "arm64", base_image("MEADOW_TEST_ARM64_BASE", "arm64v8/debian:trixie-slim"))
    code = f"import os, platform, {module}, meadow.trainer.service; print(platform.machine(), os.getuid())"
    options = ["--rm", "--pull=never", "--network=none", "--platform=linux/arm64", "--entrypoint=python"]
    assert docker("run", *options, image, "-c", code).stdout.split() == ["aarch64", "10001"]

"""Images by way of a real registry, and images that another host really builds."""

import shutil
import socket
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from meadow.process.children import free_port
from tests.lab.conftest import unavailable
from tests.lab.practice import statuses
from tests.support import ROOT, wait_for

pytestmark = [pytest.mark.docker, pytest.mark.slow, pytest.mark.timeout(3000)]
WITH_BUILDX = "FROM %s\nRUN apt-get update && apt-get install -y --no-install-recommends docker-buildx"


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_the_builder_pushes_to_a_registry_and_the_hosts_pull(lab_up, docker, tmp_path):
    if not shutil.which("docker-registry"):
        unavailable("Debian's docker-registry is not installed")
    lab, port = lab_up("pc"), free_port()
    storage = f"storage: {{filesystem: {{rootdirectory: {tmp_path}/blobs}}}}"
    (config := tmp_path / "registry.yml").write_text(f"version: 0.1\n{storage}\nhttp: {{addr: '127.0.0.1:{port}'}}\n")
    # Docker takes a registry without TLS only on loopback, so each host gets it on its own, through SSH.
    tunnel = ["ssh", "-F", lab.ssh_config, "-N", "-R", f"{port}:127.0.0.1:{port}"]
    with ExitStack() as stack, (tmp_path / "log").open("w") as log:
        for command in (["docker-registry", "serve", config], *([*tunnel, host] for host in lab.containers)):
            stack.callback(stack.enter_context(subprocess.Popen(command, stdout=log, stderr=log)).terminate)
        wait_for(lambda: is_listening(port) and all(f":{port}" in lab.on(host, "ss -ltn") for host in lab.containers))
        lab.edit("build", "registry", f"127.0.0.1:{port}/team")
        done = lab.fleet("deploy")
    hosts = [done["server"], done["devices"]["pc-1"]]
    docker("rmi", *(host["image"] for host in hosts))
    assert [(host["status"], host["bytes_sent"]) for host in hosts] == [("changed", 0)] * 2
    assert lab.said.count("pulling") == 2
    assert lab.fleet("train", "--set=training.rounds=1")["metrics"]["accuracy"] > 0.6


def test_a_laptop_without_docker_has_the_server_build(lab_up, base_image, docker, tmp_path):
    debian, build = base_image("MEADOW_BASE", "debian:trixie-slim"), ["buildx", "build", "--load", "--network=host"]
    docker(*build, "--tag=meadow-test/buildx", "-", input=WITH_BUILDX % debian)
    recipe = Path(__file__).with_name("offline_base.Dockerfile")
    docker(*build, f"--build-arg=BASE={debian}", "--tag=meadow-test/offline", "--file", recipe, ROOT)
    lab = lab_up("pc", base="meadow-test/buildx")
    script = 'docker save meadow-test/offline | docker exec -i "$0" docker load'
    subprocess.run(["sh", "-c", script, lab.containers["server"]], check=True)

    options = ["--set=build.host=server", "--set=build.bases.debian=meadow-test/offline"]
    done = lab.fleet("deploy", *options, DOCKER_HOST=f"unix://{tmp_path}/none")
    assert (statuses(done), lab.said.count("server: building")) == ({"server": "changed", "pc-1": "changed"}, 2)
    assert (done["server"]["bytes_sent"], done["devices"]["pc-1"]["bytes_sent"] > 1e8) == (0, True)
    assert lab.fleet("train", "--set=training.rounds=1")["metrics"]["accuracy"] > 0.6

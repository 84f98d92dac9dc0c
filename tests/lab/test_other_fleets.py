"""Fleets that take too long for CI."""

import os
import shutil
import subprocess

import pytest

from tests.lab.practice import statuses
from tests.support import lines_of

pytestmark = [pytest.mark.docker, pytest.mark.slow, pytest.mark.timeout(3000)]

TASK = """
import humanize
import tensorflow as tf

def build_model(schema):
    assert humanize.intcomma(1000) == "1,000"
    layers = [tf.keras.Input(schema["input_shape"]), tf.keras.layers.Flatten(), tf.keras.layers.Dense(10)]
    return tf.keras.Sequential(layers)
"""


def test_r35_with_the_users_packages_and_the_servers_data_on_docker_20(lab_up, base_image):
    r35 = base_image("MEADOW_TEST_R35", "tensorflow/tensorflow:2.11.0")
    lab = lab_up(f"r35={r35}", "pi", base=base_image("MEADOW_TEST_OLD_BASE", "debian:bookworm-slim"))
    (lab.folder / "task.py").write_text(TASK)
    subprocess.run(["docker", "cp", f"{lab.containers['pi-1']}:/data/data.npz", lab.folder], check=True)
    subprocess.run(["docker", "cp", lab.folder / "data.npz", f"{lab.containers['server']}:/data"], check=True)
    lab.on("server", "chown lab /data/data.npz")
    lab.edit("build", "packages", ["humanize"])
    lab.edit("server", "data", "/data/data.npz")
    lab.fleet("deploy", f"--set=build.bases.debian={base_image('MEADOW_BASE', 'debian:trixie-slim')}")
    assert lab.on("pi-1", "docker version -f {{.Server.Version}}").startswith("20.10")
    record = lab.fleet("train", "--set=training.model=task.py", "--set=training.rounds=3")
    assert min(record["metrics"]["accuracy"], record["server_metrics"]["accuracy"]) > 0.6
    assert all(
        "examples" in each["train"] for each in lines_of(lab.folder / "runs" / record["id"])[0]["devices"].values()
    )


def test_this_machine_can_be_the_server(lab_up, tmp_path):
    """Its `docker` is made to reach the lab's server, which the devices can dial."""
    lab = lab_up("pc")
    lab.fleet("deploy")
    first = lab.fleet("train", "--set=training.rounds=1")
    (tmp_path / "docker").write_text(
        f'#!/bin/sh\nexec {shutil.which("docker")} exec -i {lab.containers["server"]} docker "$@"'
    )
    (tmp_path / "docker").chmod(0o755)
    here = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    assert statuses(lab.fleet("deploy", "--set=server.ssh=null", **here)) == {"server": "changed", "pc-1": "unchanged"}
    resumed = lab.fleet("train", "--resume", "--set=training.rounds=2", "--set=server.ssh=null", **here)
    assert (resumed["id"], resumed["rounds_completed"]) == (first["id"], 2)

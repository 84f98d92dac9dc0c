"""Devices with `role: light`, in the image that has no framework."""

import json
import os

import numpy as np
import pytest

from tests.faults.field import Field, build_images
from tests.lab.light_job import LightJob
from tests.lab.practice import statuses
from tests.lab.test_images import build  # noqa: F401

pytestmark = [pytest.mark.docker, pytest.mark.slow, pytest.mark.timeout(7200)]
IMAGE_SIZE = int(os.environ.get("MEADOW_TEST_IMAGE_SIZE", 224))
IN_256_MB = ["--memory=256m", "--memory-swap=256m", "--env=MEADOW_ROLE=light"]
# By the version of cgroups: the processes' own memory, without the files that the kernel can drop, and the kills.
USE = "cd /sys/fs/cgroup; [ ! -d memory ] || cd memory; grep -hsE '^(rss|anon|oom_kill) ' memory.stat memory.[oe]*"


def test_resnet_18_is_fine_tuned_in_256_mb_as_keras_would(docker, base_image, build, tmp_path):  # noqa: F811
    job, image, samples = LightJob(tmp_path, IMAGE_SIZE), build("evaluate-amd64"), []
    build_images(base_image("MEADOW_BASE", "debian:trixie-slim"), ["server", "tools"])
    with Field([], small_disks=False) as field:
        zero = field.add("zero", *IN_256_MB, image=image)
        zero.put("data.npz", job.data.read_bytes())
        field.wait_until_online()
        run = field.train(start_from=str(job.start), **job.settings)

        def has_ended():
            said = docker("exec", zero.container, "sh", "-c", USE, check=False).stdout
            samples.append({name: int(value) for name, value in map(str.split, said.splitlines())})
            return run.record()["status"] in ("completed", "failed")

        run.wait(has_ended, 6000)
        weights, lines = np.array(run.finish()), run.lines()
        assert json.loads(docker("inspect", zero.container).stdout)[0]["RestartCount"] == 0
    most = max(each.get("anon", each.get("rss", 0)) for each in samples)
    print(f"Images of {IMAGE_SIZE} pixels. The processes' own memory was {most / 1e6:.0f} MB at most, as sampled")
    assert samples[-1]["oom_kill"] == 0
    job.check("zero", weights, lines)


def test_a_fleet_with_a_light_device_goes_from_deploy_to_a_published_model(lab_up):
    lab = lab_up("pc", "zero")
    lab.fleet("deploy")
    assert "meadow-lab/evaluate" in lab.on("zero-1", "docker ps --format '{{.Image}}'")
    assert "failed" not in statuses(lab.fleet("doctor")).values()
    tested = lab.fleet("selftest")["devices"]["zero-1"]
    assert tested["difference"] < 1e-3 and "numpy" in tested

    refused = lab.fleet("train", "--set=training.model=cnn", status=2)["error"]
    assert list(refused["devices"]) == ["zero-1"]
    trained = lab.fleet("train", "--set=training.rounds=2", "--set=training.min_devices=2")
    assert trained["metrics"]["accuracy"] > 0.7
    assert lab.fleet("publish")["devices"]["zero-1"]["difference"] < 1e-4
    assert sorted(lab.fleet("evaluate", "live")["models"][0]["devices"]) == ["pc-1", "zero-1"]

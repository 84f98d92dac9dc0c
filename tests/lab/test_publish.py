"""Train, report, publish, publish again and go back, on an old Jetson and a board that only evaluates."""

import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from fleet.config.load import SAMPLE
from fleet.config.run_request import data_path
from tests.lab.practice import statuses
from tests.support import ROOT, lines_of

pytestmark = [pytest.mark.docker, pytest.mark.slow, pytest.mark.timeout(3000)]
MODELS = "/home/lab/meadow-models/orchard"
# As a user's program would: follow the link, then read the whole version.
READER = f"""while :; do (cd -P {MODELS}/current && echo "${{PWD##*/}}" $(find . -type f | sort | xargs cat | cksum)) ||
echo missing; sleep 0.05; done >/tmp/seen 2>&1 &"""


def test_a_program_that_reads_current_throughout_never_sees_a_partial_model(lab_up, base_image, docker, tmp_path):
    bases = {"debian": base_image("MEADOW_BASE", "debian:trixie-slim")}
    bases["r32"] = base_image("MEADOW_TEST_R32", "tensorflow/tensorflow:2.6.1")
    lab = lab_up(f"r32={bases['r32']}", "pc")
    lab.describe(tmp_path, bases)
    lab.edit("training", "gpu", "auto")
    config = tmp_path / "fleet.yaml"
    config.write_text(config.read_text().replace("{ssh: pc-1,", "{role: evaluate, ssh: pc-1,"))
    assert lab.fleet("deploy")["devices"]["pc-1"]["computed_on"] == "LiteRT"
    assert statuses(lab.fleet("train", "--check")) == {"nano-1": "ok", "pc-1": "ok"}
    record = lab.fleet("train", "--set=training.rounds=3", "--set=training.compare_local=true")
    run = tmp_path / "runs" / record["id"]
    assert lines_of(run)[-1]["devices"]["pc-1"]["evaluate"]["metrics"]["accuracy"] > 0.7
    assert "alone" in json.loads((run / "alone.json").read_text())["devices"]["nano-1"]
    lab.fleet("report")
    assert "nano-1" in (run / "report.html").read_text()

    first = lab.fleet("publish")["devices"]
    print(lab.said)
    assert {name: each["model_format"] for name, each in first.items()} == {"nano-1": "savedmodel", "pc-1": "litert"}
    assert all(each["difference"] < 1e-4 for each in first.values())
    for name in first:
        lab.on(name, READER)
    assert set(statuses(lab.fleet("publish")).values()) == {"unchanged"}
    assert {(each["version"], each["round"]) for each in lab.fleet("publish", "--round=2")["devices"].values()} == {
        ("2", 2)
    }
    refused = lab.fleet("publish", "--format=savedmodel", "--only=pc-1", status=1)["devices"]["pc-1"]["error"]
    assert refused["code"] == "check_failed"
    assert {(each["version"], each["round"]) for each in lab.fleet("publish", "--back")["devices"].values()} == {
        ("1", 3)
    }
    lab.fleet("publish", "--back", status=1)
    for name in first:
        seen = lab.on(name, "uniq /tmp/seen").splitlines()
        assert ([line.split()[0] for line in seen], seen[0]) == (["1", "2", "1"], seen[-1])

    docker("cp", f"{lab.containers['pc-1']}:{MODELS}", tmp_path / "models")
    with np.load(data_path(SAMPLE)) as sample:
        photos, labels = [tmp_path / f"{number}.png" for number in range(50)], sample["y_test"][:50]
        for photo, pixels in zip(photos, sample["x_test"], strict=False):
            Image.fromarray(pixels).save(photo)
    example = [sys.executable, ROOT / "examples/published/classify.py", tmp_path / "models", *photos]
    assert np.mean([int(line.split()[-1]) for line in subprocess.check_output(example).splitlines()] == labels) > 0.6

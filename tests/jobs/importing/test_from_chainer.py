"""A network that Chainer trained, with the outputs that Chainer computed. chainer/train.py made both."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from fleet.config.run_request import data_path
from meadow.runs.checkpoints import load_checkpoint
from tests.jobs.importing.samples import edited, worst
from tests.support import lines_of

pytestmark = pytest.mark.usefixtures("chainer_files")

CHAINERS_ACCURACY = 0.796  # on the sample's test data, as train.py printed it
TARGETS = {"tensorflow": "keras_task.py", "pytorch": "torch_task.py"}


@pytest.mark.parametrize("framework", TARGETS)
def test_every_layer_agrees_and_a_run_starts_from_the_result(fleet_import, train, framework):
    Path("fleet.yaml").write_text(f"framework: {framework}\ntraining: {{model: {TARGETS[framework]}}}")
    report = fleet_import("model.npz", "--sample", "sample.npz")
    assert len(report["layers"]) == 7 and worst(report) < 1e-5
    assert report["warnings"] == []
    reordered = [row["source"] for row in report["layers"] if row["reordered"]]
    assert reordered == (["bn2", "fc1"] if framework == "tensorflow" else [])

    run = train(1, start_from=report["file"], rounds=1, batch_size=500, optimizer="sgd", learning_rate=1e-9)
    assert np.isin(np.load("model.npz")["predictor/fc1/W"], load_checkpoint(run.initial).weights).all()
    assert lines_of(run.path)[-1]["metrics"]["accuracy"] == pytest.approx(CHAINERS_ACCURACY, abs=0.03)


def test_another_epsilon_is_told_and_the_sample_finds_the_sources(fleet_import):
    model = edited("keras_task.py", "epsilon=2e-5", "")
    report = fleet_import("model.npz", "--sample", "sample.npz", model=model, exits=1)
    assert "epsilon is 0.001, and Chainer's default is 2e-05" in report["warnings"][0]
    assert report["first_differing"] == "batch_normalization"
    assert "the source's output fits 2e-05" in report["cause"]


@pytest.mark.parametrize(
    "framework, rounds_up, fix",
    [("tensorflow", 'padding="same"', "`same` padding"), ("pytorch", ", ceil_mode=True", "ceil_mode=True")],
)
def test_pooling_that_rounds_down_is_told(fleet_import, framework, rounds_up, fix):
    model = edited(edited(TARGETS[framework], rounds_up, ""), *(("150", "96") if framework == "pytorch" else ("", "")))
    report = fleet_import("model.npz", "--set", f"framework={framework}", model=model, exits=2)
    assert "rounds its output's size up" in report["warnings"][0] and fix in report["warnings"][0]
    assert report["left_over"] == ["bn2", "fc1"]


@pytest.mark.processes
def test_the_command_needs_no_torch_for_a_keras_job(tmp_path):
    (tmp_path / "blocked").mkdir()
    (tmp_path / "blocked/torch.py").write_text("raise ImportError('torch')")
    path = os.pathsep.join([str(tmp_path / "blocked"), *sys.path])
    program = "from fleet.cli.main import main; main()"
    command = [sys.executable, "-c", program, "import", "model.npz", "--sample=sample.npz", "--out=start.keras"]
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": path}, "text": True}
    said = subprocess.check_output([*command, "--set=training.model=keras_task.py"], **options)
    assert "reordered after flattening 5x5x6" in said
    assert "fleet local --from start.keras" in said and (tmp_path / "start.keras").exists()


@pytest.mark.slow
def test_with_chainer_itself(fleet_import, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "venv"], check=True)
    Path("limits.txt").write_text("numpy<2\nsetuptools<80\n")
    environment = os.environ | {"PIP_CONSTRAINT": str(tmp_path / "limits.txt"), "PYTHONPATH": ""}
    if subprocess.run(["venv/bin/pip", "install", "chainer==7.8.1"], env=environment).returncode:
        pytest.skip("Chainer cannot be installed here")
    Path("fresh").mkdir()
    accuracy = subprocess.check_output(["venv/bin/python", "train.py", data_path("sample"), "fresh"], env=environment)
    assert json.loads(accuracy) > 0.7
    for file in ("model.npz", "snapshot_iter_282"):
        for framework, model in TARGETS.items():
            options = "--sample", "fresh/sample.npz", "--set", f"framework={framework}"
            assert worst(fleet_import(f"fresh/{file}", *options, model=model)) < 1e-4

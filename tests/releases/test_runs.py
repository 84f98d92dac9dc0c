"""A release's runs in today's Meadow, and the JSON of the commands that need no fleet."""

import json
import shutil

import numpy as np
import pytest

from meadow.runs.checkpoints import load_checkpoint
from tests.releases.keys import key_paths, lost_keys
from tests.support import colour_folders, contents, lines_of, record_of
from tests.system.conftest import FLEET

pytestmark = pytest.mark.processes

TASK = """
import keras

def build_model(schema):
    layers = [keras.layers.Flatten(), keras.layers.Dense(8, trainable=False), keras.layers.Dense(2)]
    return keras.Sequential([keras.Input(schema["input_shape"]), *layers])
"""
JOB = "training: {data: photos, image_size: 8, model: task.py, strategy: fedadam, rounds: 2}"


@pytest.fixture(scope="module")
def both(release, launch, tmp_path_factory):
    """Runs a command side by side in the release and in today's code, each in a folder with the release's run."""
    old = tmp_path_factory.mktemp("old")
    colour_folders(old / "photos", ["blue", "red"])
    (old / "task.py").write_text(TASK)
    (old / "fleet.yaml").write_text(JOB)
    launch(old, FLEET, "local", "--devices=1", "--out=run", environment=release).ends_with(0)
    new = tmp_path_factory.mktemp("new")
    shutil.copytree(old / "run", new / "run")
    config = f"--config={old}/fleet.yaml"

    def run(*arguments, status=0, config=(config,)):
        commands = [launch(at, FLEET, *arguments, *config, "--json", environment=each) for at, each in sides]
        then, now = (json.loads(command.ends_with(status).out) for command in commands)
        assert then and lost_keys(then, now) == []
        return then, now

    sides, run.old, run.new = [(old, release), (new, {})], old, new
    return run


def test_its_run_exports_and_predicts_as_it_did(both):
    then, now = both("export", "run", "--format=litert", "--layers")
    assert (now["round"], now["inputs"]) == (then["round"], then["inputs"])
    manifests = [json.loads((at / "run/exports/litert/meadow.json").read_text()) for at in (both.old, both.new)]
    assert lost_keys(*manifests) == []
    photo = both.old / "photos/red/0.jpg"
    expected = both("predict", both.old / "run/exports/litert", photo)[0]["predictions"][0]["output"]
    found = both("predict", both.new / "run/exports/litert", photo)[1]["predictions"][0]["output"]
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_its_run_resumes_to_the_same_weights_and_stays_in_its_format(both):
    before = lines_of(both.new / "run")
    then, now = both("local", "--resume", "--out=run", "--set=training.rounds=4")
    runs = both.old / "run", both.new / "run"
    assert (now["rounds_completed"], lines_of(runs[1])[:2]) == (4, before)
    np.testing.assert_allclose(
        *(load_checkpoint(run / "checkpoints/round-000004.npz").weights for run in runs), atol=1e-6
    )
    assert key_paths(now) == key_paths(then)
    assert lost_keys(lines_of(runs[0])[-1], lines_of(runs[1])[-1]) == []
    assert {name for name in contents(runs[1]) if "logs/" not in name} == {
        name for name in contents(runs[0]) if "logs/" not in name
    }
    assert record_of(runs[1])["versions"] == then["versions"]


def test_its_run_is_reported(both):
    both("report", "run")
    assert (both.new / "run/report.html").stat().st_size > 100_000


def test_the_other_commands_keep_their_json(both):
    both("data", "inspect", both.old / "photos")
    both("data", "split", both.old / "photos", "--devices=2", "--out=shares")
    both("init", config=["--config=other.yaml"])
    both("local", "--set=training.rounds=0", status=2)

"""A release's runs and exports read their tables as they did, whatever today's defaults are."""

import json
import shutil

import numpy as np
import pytest

from meadow.runs.checkpoints import load_checkpoint
from tests.support import record_of
from tests.system.conftest import FLEET

pytestmark = pytest.mark.processes


def log(rows):
    """Newest first, with a clock, gaps, a wild value, a footer and a torn last line."""
    random = np.random.default_rng(rows)
    hums = ["" if n % 40 == 7 else 65535 if n == 20 else round(random.random(), 3) for n in range(rows)]
    lines = [f"{1_700_009_000 - n},{random.random():.3f},{hums[n]},{['ok', 'worn'][n // 50 % 2]}" for n in range(rows)]
    return "\n".join(["ts,temp,hum,label", *lines, "1,2,3,Total", "1700000000,0.5,0.5,wo"])


def test_its_run_resumes_predicts_and_hands_its_split_on(release, launch, tmp_path):
    (tmp_path / "data/older").mkdir(parents=True)
    for name, rows in (("new.csv", 600), ("older/old.csv", 100), ("more.txt", 101)):
        (tmp_path / "data" / name).write_text(log(rows))
    (tmp_path / "fleet.yaml").write_text("training: {data: data, model: logistic, window: 3, rounds: 1}")

    def fleet(*arguments, environment):
        return json.loads(launch(tmp_path, FLEET, *arguments, "--json", environment=environment).ends_with(0).out)

    fleet("local", "--devices=1", "--out=then", environment=release)
    fleet("export", "then", "--format=litert", "--out=export", environment=release)
    shutil.copytree(tmp_path / "then", tmp_path / "now")
    weights, predictions = [], []
    for name, environment in (("then", release), ("now", {})):
        fleet("local", "--resume", f"--out={name}", "--set=training.rounds=2", environment=environment)
        weights.append(load_checkpoint(tmp_path / name / "checkpoints/round-000002.npz").weights)
        predictions.append(fleet("predict", "export", "data/new.csv", environment=environment)["predictions"])
    np.testing.assert_allclose(*weights, atol=1e-6)
    assert predictions[0] == predictions[1]
    assert record_of(tmp_path / "now")["settings"] == record_of(tmp_path / "then")["settings"]
    as_then = [f"--set=training.{each}" for each in ("missing=drop", "time=none", "learning_rate=1e-12", "seed=9")]
    (tmp_path / "data/more.txt").unlink()
    shutil.rmtree(tmp_path / "data/older")
    after = fleet("local", "--devices=1", "--from=then", "--out=next", *as_then, environment={})
    cells = [json.loads((tmp_path / run / "confusion.json").read_text())["cells"] for run in ("then", "next")]
    of_real_classes = [[cell for cell in each if cell[0] in (1, 3)] for each in cells]  # after Total, and after wo
    assert of_real_classes[0] == of_real_classes[1] != []
    assert after["status"] == "completed"

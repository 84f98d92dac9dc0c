"""The built-in models learn in PyTorch, where their outputs are logits."""

import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.support import ROOT


@pytest.fixture
def run(train):
    def in_pytorch(**settings):
        config = Path("fleet.yaml")
        config.write_text("framework: pytorch\n" + (config.read_text() if config.exists() else ""))
        return train(3, **settings)

    return in_pytorch


@pytest.mark.slow
@pytest.mark.parametrize(
    "name, metric, bar", [("anomalies", "mae", 0.07), ("forecast", "temperature_mae", 0.25), ("sound", "loss", 0.1)]
)
def test_the_examples_learn_about_as_well_as_in_keras(run, name, metric, bar, tmp_path):
    shutil.copytree(ROOT / "examples" / name, tmp_path, dirs_exist_ok=True)
    runpy.run_path("make_data.py")
    assert run().result["metrics"][metric] < bar


@pytest.mark.parametrize("labels", [["hot", "wet"], ["price", "weight"], ["hot", "size", "price"]])
def test_several_targets_are_learned(run, labels):
    a, b = np.random.RandomState(0).normal(size=(2, 900)).round(3)
    columns = {"a": a, "b": b, "hot": np.where(a > 0, "yes", "no"), "wet": (b > 0).astype(int)}
    columns |= {"size": np.array(list("SML"))[np.digitize(b, [-0.5, 0.5])], "price": 900 + 50 * a, "weight": b / 10}
    kept = ["a", "b", *labels]
    Path("d.csv").write_text(
        "\n".join(",".join(map(str, row)) for row in [kept, *zip(*map(columns.get, kept), strict=True)])
    )
    metrics = run(data="d.csv", label=labels, rounds=4, epochs=2).result["metrics"]
    for label in labels:
        is_quantity = label in ("price", "weight")
        assert (
            metrics[f"{label}_mae"] < 0.2 * columns[label].std() if is_quantity else metrics[f"{label}_accuracy"] > 0.8
        )

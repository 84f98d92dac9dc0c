"""Whole runs of a PyTorch model whose buffers are statistics and counters."""

import runpy
import shutil

import numpy as np
import pytest
import torch

from meadow.errors import MeadowError
from tests.support import ROOT

EXAMPLE = ROOT / "examples/pytorch"
TASK = """
from torch import nn
def build_model():
    return nn.Sequential(nn.BatchNorm1d(4, momentum=None), nn.Linear(4, 2))
"""


def test_the_example_learns_and_its_module_takes_model_pt(train, tmp_path):
    shutil.copytree(EXAMPLE, tmp_path, dirs_exist_ok=True)
    run = train(3, rounds=2)
    assert run.result["metrics"]["accuracy"] > 0.7
    model = runpy.run_path("task.py")["build_model"]({"input_shape": (1, 28, 28), "classes": range(10)})
    model.load_state_dict(torch.load(run.model, weights_only=True))
    assert model[0][1].num_batches_tracked > 0


def test_the_manual_shows_the_example_as_it_is():
    assert (EXAMPLE / "task.py").read_text().split("\n", 2)[2] in (ROOT / "docs/pytorch.md").read_text()


@pytest.mark.parametrize("strategy, compression", [("fedadam", "int8"), ("median", "float16"), ("fedadam", "sparse")])
def test_no_strategy_steps_a_buffer_and_no_compression_rounds_one(train, tmp_path, strategy, compression):
    (tmp_path / "task.py").write_text(TASK)
    random, devices, seen = np.random.RandomState(0), {}, []
    for name, count in {"a": 40, "b": 80, "c": 160}.items():
        x = (random.normal(size=(count, 4)) * [1, 1, 1e-3, 100] + [0, 5, 0, 0]).astype("float32")
        devices[name], y = tmp_path / f"{name}.npz", (x[:, 0] > 0).astype(int)
        np.savez(devices[name], x_train=x, y_train=y, x_test=x[:9] + 1, y_test=y[:9])
        seen.append(x)
    settings = {"strategy": strategy, "compression": compression, "rounds": 2, "batch_size": 20}
    state = torch.load(train(devices, framework="pytorch", model="task.py", **settings).model, weights_only=True)
    # The devices take 2, 4 and 8 steps a round. Their weighted mean is 6, and their median 4.
    assert state["0.num_batches_tracked"].item() == {"fedadam": 12, "median": 8}[strategy]
    np.testing.assert_allclose(state["0.running_var"], np.concatenate(seen).var(0), rtol=0.3)


@pytest.mark.parametrize(
    "size, step, problem",
    [
        (1, "", "batch normalisation needs two examples"),
        ({1: 8, 2: 1}, "", "batch normalisation needs two examples"),
        ("full", "def train_step(model, inputs, targets, optimizer): ...", "would step after each piece"),
    ],
)
def test_a_batch_size_that_the_model_cannot_take_is_refused_before_round_1(train, tmp_path, size, step, problem):
    (tmp_path / "task.py").write_text(TASK + step)
    np.savez("data.npz", x=np.random.RandomState(0).normal(size=(40, 4)), y=np.arange(40) % 2)
    with pytest.raises(MeadowError, match=problem):
        train(framework="pytorch", model="task.py", data="data.npz", batch_size=size)

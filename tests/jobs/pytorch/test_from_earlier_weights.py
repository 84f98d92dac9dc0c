"""`--from` in a PyTorch job: the weights keep their meaning."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from meadow.errors import InputError
from meadow.export.builtin_module import load_builtin
from meadow.trainer.inputs import table_scale
from tests.jobs.test_starting_from import STILL, table, write_table

OWN_MODEL = """
from torch import nn

class Net(nn.Module):
    def __init__(self, features, classes):
        super().__init__()
        self.lstm = nn.LSTM(features, 5, batch_first=True)
        self.last = nn.Linear(5, 1 if classes == 2 else classes)

    def forward(self, window):
        return self.last(self.lstm(window)[0][:, -1])

def build_model(schema):
    return Net(schema["input_shape"][-1], len(schema["classes"]))
"""


@pytest.fixture
def run(train):
    """Train with PyTorch. By default the weights stay as they start."""
    Path("fleet.yaml").write_text("framework: pytorch\n")
    write_table(table())
    return lambda **settings: train(1, **STILL | settings)


def logits(module, run, rows, window=None):
    schema = run.frozen_schema()
    pairs = [feature.partition("=") for feature in schema.features]
    x = np.array([[row[name] == value if value else row[name] for name, _, value in pairs] for row in rows], float)
    mean, deviation = table_scale(schema.model_dump())
    x = torch.tensor((x - mean) / deviation).float()
    return module(x.reshape(-1, window, x.shape[1]) if window else x).detach().numpy()


def add_class_category_and_column():
    write_table(table() + table(200, ("a", "n"), ("alarm",), centre=500, seed=1), ("label", "hum", "zone", "temp"))


@pytest.mark.parametrize(
    "source, model, window",
    [("", "mlp", None), ("model.pt", "logistic", 3), ("checkpoints/round-000001.npz", "conv1d", 5)],
)
def test_new_classes_categories_and_columns_leave_the_answers_as_they_were(run, source, model, window):
    first = run(model=model, window=window, learning_rate=0.01)
    add_class_category_and_column()
    second = run(model=model, window=window, start_from=str(first.path / source), seed=5)
    assert second.frozen_schema().features == ["zone=m", "zone=n", "zone=a", "temp", "hum"]
    before, after = (logits(load_builtin(each.path), each, table(), window) for each in (first, second))
    np.testing.assert_allclose(after[:, :2], before, atol=1e-5)
    assert (after[:, 2] <= before.max(1)).all()


def test_a_module_of_ones_own_grows_from_one_output_to_three(run):
    Path("task.py").write_text(OWN_MODEL)
    exec(OWN_MODEL, task := {})
    first = run(model="task.py", window=3, learning_rate=0.01)
    add_class_category_and_column()
    second, found = run(model="task.py", window=3, start_from=str(first.path)), []
    for each in (first, second):
        module = task["build_model"](each.frozen_schema().model_dump())
        module.load_state_dict(torch.load(each.model, weights_only=True))
        found.append(logits(module, each, table(), 3))
    np.testing.assert_allclose(found[1][:, 1] - found[1][:, 0], found[0][:, 0], atol=1e-5)
    with pytest.raises(InputError, match=r"task\.py, which is not built in"):
        load_builtin(second.path)


@pytest.mark.parametrize("name, save", [("w.pth", torch.save), ("last.ckpt", torch.save), ("w.safetensors", save_file)])
def test_a_file_from_elsewhere_gives_the_first_weights(run, name, save):
    save(state := {"linear1.weight": torch.randn(2, 3), "linear1.bias": torch.randn(2)}, name)
    started = run(model="logistic", start_from=name)
    torch.testing.assert_close(dict(load_builtin(started.path).state_dict()), state)
    assert "come without a schema" in started.said


def test_the_other_frameworks_weights_are_refused_though_their_shapes_fit(run, tmp_path):
    write_table(table(), ("temp", "hum", "label"))  # the kernel is 2 by 2 in both
    runs = {"pytorch": run(model="logistic")}
    Path("fleet.yaml").write_text("framework: tensorflow\n")
    runs["tensorflow"] = run(model="logistic")
    for job, other, fix in (("tensorflow", "pytorch", "fleet import"), ("pytorch", "tensorflow", "without --from")):
        Path("fleet.yaml").write_text(f"framework: {job}\n")
        lone = shutil.copy(runs[other].checkpoints / "round-000001.npz", tmp_path)
        for source in (runs[other].path, runs[other].model, lone):
            with pytest.raises(InputError, match="weights, and this job trains with") as refused:
                run(model="logistic", start_from=str(source))
            assert fix in refused.value.hint


def test_chainers_file_is_sent_to_fleet_import(run):
    np.savez("chainer.npz", **{"l1/W": np.zeros((2, 3)), "l1/b": np.zeros(2)})
    with pytest.raises(InputError, match="not a checkpoint") as refused:
        run(start_from="chainer.npz")
    assert "fleet import" in refused.value.hint

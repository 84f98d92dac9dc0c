"""Small PyTorch models as sources. PyTorch's own outputs are the reference."""

from collections import OrderedDict
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from tests.jobs.importing.samples import keras_task, save_source, task, without, worst, write_sample

SAMPLE = "--sample=sample.npz"
IMAGE = (6, 8, 3)


def small():
    return nn.Sequential(nn.Conv2d(3, 4, 3, 2, 1), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(48, 3))


SMALL = "ZeroPadding2D(1), Conv2D(4, 3, 2), BatchNormalization(epsilon=1e-5), ReLU(), Flatten(), Dense(3)"
CASES = {
    "one dimension": (
        (9, 4),
        lambda: [nn.Conv1d(4, 6, 3, groups=2), nn.BatchNorm1d(6), nn.Conv1d(6, 12, 2, groups=6), nn.Flatten()],
        72,
        "Conv1D(6, 3, groups=2), BatchNormalization(epsilon=1e-5), DepthwiseConv1D(2, depth_multiplier=2), Flatten()",
        True,
    ),
    "global pooling": (
        IMAGE,
        lambda: [nn.Conv2d(3, 6, (3, 2), groups=3, dilation=2, bias=False), nn.AdaptiveAvgPool2d(1), nn.Flatten()],
        6,
        "DepthwiseConv2D((3, 2), depth_multiplier=2, dilation_rate=2), GlobalAvgPool2D(keepdims=True), Flatten()",
        False,
    ),
    "a flattened image": (IMAGE, lambda: [nn.Flatten()], 144, "Reshape([-1]), Dropout(0.5)", True),
    "channels moved first": (
        IMAGE,
        lambda: [nn.Conv2d(3, 2, 3), nn.Flatten()],
        48,
        "Conv2D(2, 3), Permute((3, 1, 2)), Flatten()",
        False,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_layers_agree(fleet_import, case):
    shape, theirs, features, ours, is_reordered = CASES[case]
    options = save_source(nn.Sequential(*theirs(), nn.Linear(features, 3)), shape)
    report = fleet_import(*options, SAMPLE, model=keras_task(shape, f"{ours}, Dense(3, activation='softmax')"))
    assert worst(report) < 1e-5 and report["layers"][-1]["reordered"] == is_reordered


class Branches(nn.Module):
    def __init__(self):
        super().__init__()
        self.left, self.right, self.head = nn.Conv2d(3, 2, 3), nn.Conv2d(3, 2, 3), nn.Linear(98, 3)

    def forward(self, x):
        left, right = self.left(x), self.right(x)
        return self.head(torch.cat([left.flatten(1), left.mean((2, 3)), right.flatten(1)], 1).tanh())


BRANCHES = """
import keras
from keras import ops

class Branches(keras.Model):
    def __init__(self):
        super().__init__()
        self.right, self.left, self.head = keras.layers.Conv2D(2, 3), keras.layers.Conv2D(2, 3), keras.layers.Dense(3)

    def call(self, x):
        right, left = self.right(x), self.left(x)
        parts = ops.reshape(left, (-1, 48)), ops.mean(left, (1, 2)), ops.reshape(right, (-1, 48))
        return self.head(ops.tanh(ops.concatenate(parts, 1)))

def build_model():
    return Branches()
"""


def test_a_subclassed_model_is_matched_by_its_attributes_and_its_own_reshapes_are_followed(fleet_import):
    report = fleet_import(*save_source(Branches(), IMAGE), SAMPLE, model=task(BRANCHES))
    assert worst(report) < 1e-5 and {row["matched_by"] for row in report["layers"]} == {"name"}


def test_layers_of_one_shape_need_the_map_or_a_sample(fleet_import):
    source = nn.Sequential(nn.Linear(5, 5), nn.Tanh(), nn.Linear(5, 5), nn.Linear(5, 3))
    options, model = save_source(source, (5,)), keras_task((5,), "Dense(5, 'tanh'), Dense(5), Dense(3)")
    refused = fleet_import(*options, model=model, exits=2)
    assert refused["map"] in refused["said"] and "goes to dense, dense_1" in refused["problems"][0]
    assert worst(fleet_import(*options, SAMPLE, model=model)) < 1e-5

    Path("map.yaml").write_text(refused["map"])
    assert [row["source"] for row in fleet_import(*options, "--map=map.yaml", model=model)["layers"]] == ["0", "2", "3"]
    Path("map.yaml").write_text("layers: {dense: 2}")
    written = Path("imported.weights.h5").read_bytes()
    assert "check the map" in fleet_import(*options, SAMPLE, "--map=map.yaml", model=model, exits=1)["cause"]
    assert Path("imported.weights.h5").read_bytes() == written


@pytest.mark.parametrize(
    "old, new, layer, cause",
    [
        ("ZeroPadding2D(1), Conv2D(4, 3, 2)", "Conv2D(4, 3, 2, 'same')", "conv2d", "Keras's `same` padding"),
        ("ReLU()", "ELU()", "dense", "after batch_normalization (here: elu, flatten)"),
        ("ZeroPadding2D(1)", "Rescaling(2 / 255, -1), ZeroPadding2D(1)", "conv2d", "inputs are scaled differently"),
        ("Dense(3)", "Dense(3, 'tanh')", "the output", "Compare what each model does after dense"),
    ],
)
def test_the_first_layer_that_differs_is_named_with_its_cause(fleet_import, old, new, layer, cause):
    model = keras_task(IMAGE, SMALL.replace(old, new))
    report = fleet_import(*save_source(small(), IMAGE), SAMPLE, model=model, exits=1)
    assert (report["first_differing"], report["file"]) == (layer, None)
    assert cause in report["cause"]


def test_a_new_head_must_be_allowed_and_the_layers_before_it_are_compared(fleet_import):
    options, model = save_source(small(), IMAGE), keras_task(IMAGE, SMALL.replace("Dense(3)", "Dense(7)"))
    options[-1] = 7
    refused = fleet_import(*options, model=model, exits=2)
    assert refused["map"] == 'new: [dense]\nskip: ["4"]\n'
    without("raw")
    report = fleet_import(*options, SAMPLE, "--new=dense", "--skip=4", model=model)
    assert [row["agrees"] for row in report["layers"]] == [True, True] and "output" not in report
    assert "does not check the scaling" in report["warnings"][0]


def test_other_kinds_of_layer_are_refused_for_keras_and_copied_for_pytorch(fleet_import):
    layers = "nn.Linear(5, 4), nn.LayerNorm(4), nn.Linear(4, 3)"
    options = save_source(nn.Sequential(nn.Linear(5, 4), nn.LayerNorm(4), nn.Linear(4, 3)), (5,))
    report = fleet_import(*options, model=keras_task((5,), "Dense(4), LayerNormalization(), Dense(3)"), exits=2)
    assert (report["unfilled"], report["left_over"]) == (["layer_normalization"], ["1"])
    model = task(f"from torch import nn\ndef build_model(): return nn.Sequential(nn.Dropout(), {layers})")
    assert worst(fleet_import(*options, SAMPLE, "--set=framework=pytorch", model=model)) == 0


def test_a_checkpoint_in_half_precision_fills_the_built_in_model_of_either_framework(fleet_import):
    body = nn.Conv2d(1, 32, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(32, 64, 3), nn.ReLU(), nn.MaxPool2d(2)
    source = nn.Sequential(OrderedDict(body=nn.Sequential(*body), flat=nn.Flatten(), out=nn.Linear(1600, 10)))
    state = nn.DataParallel(source.bfloat16()).state_dict()
    torch.save({"epoch": 3, "state_dict": state, "optimizer": torch.optim.Adam(source.parameters()).state_dict()}, "a")
    raw = np.random.RandomState(0).randint(256, size=(2, 28, 28))
    write_sample(source.float(), raw, torch.tensor(raw[:, None] / 255).float())
    for framework in ("tensorflow", "pytorch"):
        assert worst(fleet_import("a", SAMPLE, f"--set=framework={framework}")) < 1e-5


def test_a_pickled_model_is_refused_with_the_fix(fleet_import):
    torch.save(small(), "whole.pt")
    assert "model.state_dict()" in fleet_import("whole.pt", exits=2)["error"]["hint"]


def test_without_torch_a_pt_file_gets_the_way_to_convert_it(fleet_import, monkeypatch):
    monkeypatch.setattr("meadow.frameworks.is_installed", lambda name: name == "tensorflow")
    assert "safetensors" in fleet_import(*save_source(small(), IMAGE), exits=2)["error"]["hint"]


def test_data_that_is_not_here_gets_the_ways_to_do_without(fleet_import):
    report = fleet_import(save_source(small(), IMAGE)[0], "--set=training.data=elsewhere", exits=2)
    assert "--input-shape" in report["error"]["hint"]


def test_the_scaling_of_a_table_and_of_its_quantity_is_told_and_checked(fleet_import):
    rows = np.random.RandomState(0).normal(5, 3, (60, 3))
    np.savetxt("table.csv", np.c_[rows, rows.sum(1)], delimiter=",", header="a,b,c,price", comments="")
    torch.save((source := nn.Sequential(nn.Linear(3, 1))).state_dict(), "source.pt")
    write_sample(source, rows[:4], torch.tensor(rows[:4]).float())
    Path("fleet.yaml").write_text("framework: pytorch\ntraining: {model: logistic, data: table.csv, label: price}")
    report = fleet_import("source.pt")
    assert "standardises each column" in report["scaling"] and "scales its output" in report["warnings"][0]
    assert "scaled differently" in fleet_import("source.pt", SAMPLE, exits=1)["cause"]
    assert worst(fleet_import("source.pt", SAMPLE, "--set=training.scale=none")) < 1e-6

"""PyTorch models on boards that only evaluate, and in comparisons."""

import shutil
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch

from meadow.client.evaluator import Evaluator
from meadow.comparison.on_this_machine import evaluate_here
from meadow.errors import InputError, MeadowError
from tests.jobs.comparison.conftest import Fleet, as_json, blobs
from tests.jobs.conftest import Board

X, Y = blobs(240, 0)
RANDOM = np.random.default_rng(0)
IMAGES = RANDOM.integers(256, size=(240, 4, 6, 3), dtype="uint8")
HEAD = "import torch\nfrom torch import nn\n"
MASKS = "def build_model(): return nn.Conv2d(3, 3, 1)\ndef build_loss(): return nn.CrossEntropyLoss()"
TWO_INPUTS = """
class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.codes, self.linear = nn.Embedding(3, 3), nn.Linear(4, 3)

    def forward(self, values, code):
        return self.linear(values) + self.codes(code).reshape(-1, 3)

def build_model(): return Model()
"""
OWN_STEP = """
def build_model(): return nn.Sequential(nn.Linear(4, 8), nn.Unflatten(1, (2, 4)))
def train_step(model, inputs, targets): return (model(inputs).mean((1, 2)) - targets).square().mean()
"""
WITH_MORE = """
class Model(nn.Linear):
    def forward(self, x):
        return {"features": 2 * x, "logits": super().forward(x)}

def build_model(): return Model(4, 3)
"""
ONE_HOT = "def build_model(): return nn.Sequential(nn.Conv2d(3, 3, 1), nn.Softmax(1))"
slow = partial(pytest.param, marks=pytest.mark.slow)


@pytest.fixture
def fleet(train, tmp_path):
    return Fleet(tmp_path)


def write_arrays(path, x, y):
    np.savez(path.with_suffix(".npz"), x_train=x[:160], y_train=y[:160], x_test=x[160:], y_test=y[160:])
    return path.with_suffix(".npz")


def write_two_inputs(path):
    with h5py.File(path := path.with_suffix(".h5"), "w") as file:
        for part, rows in (("train", slice(160)), ("test", slice(160, None))):
            file.update({f"{part}/values": X[rows], f"{part}/code": Y[rows], f"{part}/y": Y[rows]})
    return path


def write_table(path, **columns):
    path.mkdir()
    for part, rows in (("train", slice(160)), ("test", slice(160, None))):
        lines = (",".join(map(str, row)) for row in zip(*(each[rows] for each in columns.values()), strict=True))
        (path / f"{part}.csv").write_text("\n".join([",".join(columns), *lines, ""]))
    return path


def train_beside_a_small_board(fleet, write, code, **settings):
    """Return the run, and the last evaluations of `pi`, which trains, and of `zero`. Both have the same data."""
    data = write(fleet.folder / "data")
    fleet.file("pi", "")
    fleet.boards["pi"].data, fleet.boards["zero"] = data, Board(Evaluator(fleet.folder / "zero"), data, as_json)
    if code:
        Path("task.py").write_text(HEAD + code)
    run = fleet.train(framework="pytorch", **settings | ({"model": "task.py"} if code else {}))
    return run, {name: each["evaluate"] for name, each in run.read_rounds()[-1]["devices"].items()}


TABLE = partial(write_table, a=50 * X[:, 0] + 9, b=X[:, 1], kind=np.array(["p", "q", "r"])[Y], price=900 + 70 * X[:, 0])


@pytest.mark.parametrize(
    "write, code, settings",
    [
        (TABLE, None, {"label": ["price", "kind"], "model": "mlp"}),
        slow(TABLE, None, {"label": "price"}),
        slow(TABLE, None, {"label": "price", "window": 5, "horizon": 2, "model": "conv1d"}),
        slow(TABLE, None, {"target": "anomalies", "model": "autoencoder"}),
        slow(partial(write_arrays, x=X, y=Y % 2), "def build_model(): return nn.Linear(4, 1)", {}),
        slow(
            partial(write_arrays, x=X, y=Y),
            "def build_model(): return nn.Sequential(nn.Linear(4, 3), nn.Softmax(1))",
            {},
        ),
        slow(
            partial(write_arrays, x=X, y=Y),
            "def build_model(): return nn.Sequential(nn.Linear(4, 3), nn.LogSoftmax(1))",
            {},
        ),
        slow(partial(write_arrays, x=X, y=(X > 0).astype(int)), None, {}),
        slow(partial(write_arrays, x=IMAGES, y=IMAGES.argmax(-1)), MASKS, {}),
        slow(partial(write_arrays, x=IMAGES, y=IMAGES / 255), "def build_model(): return nn.Conv2d(3, 3, 1)", {}),
        slow(partial(write_arrays, x=IMAGES, y=np.eye(3, dtype=int)[IMAGES.argmax(-1)]), ONE_HOT, {}),
        slow(partial(write_arrays, x=X, y=Y), WITH_MORE, {}),
        slow(write_two_inputs, TWO_INPUTS, {"inputs": ["values", "code"], "label": "y"}),
    ],
    ids=[
        "targets",
        "value",
        "forecast",
        "anomalies",
        "one-logit",
        "softmax",
        "log-softmax",
        "labels",
        "mask",
        "image",
        "one-hot",
        "dictionary",
        "two-inputs",
    ],
)
def test_a_small_board_and_a_comparison_give_a_training_devices_metrics(fleet, write, code, settings):
    run, scored = train_beside_a_small_board(fleet, write, code, **settings)
    assert scored["zero"].get("computed_on") == "ONNX Runtime", scored["zero"]
    trained, small = scored["pi"]["metrics"], scored["zero"]["metrics"]
    trained |= {name.replace("loss", "cross_entropy"): value for name, value in trained.items()}
    for metrics in (small, fleet.evaluate(run)["models"][0]["metrics"]):
        common = [name for name in metrics.keys() & trained if not name.endswith("loss")]
        assert common and {name: metrics[name] for name in common} == pytest.approx(
            {name: trained[name] for name in common}, rel=1e-4
        )


@pytest.mark.parametrize("ignored", [slow(0), 255, slow(-100)])
def test_pixels_without_a_label_count_for_no_model(fleet, ignored):
    masks = np.where(IMAGES[..., 0] < 90, ignored, IMAGES.argmax(-1))
    code = MASKS.replace("Loss()", f"Loss(ignore_index={ignored})")
    run, scored = train_beside_a_small_board(fleet, partial(write_arrays, x=IMAGES, y=masks), code)
    accuracy, loss = (scored["pi"]["metrics"][name] for name in ("accuracy", "loss"))
    assert scored["zero"]["metrics"] == pytest.approx({"accuracy": accuracy, "cross_entropy": loss}, rel=1e-4)
    model, y = torch.nn.Conv2d(3, 3, 1), torch.from_numpy(masks[160:]).long()
    model.load_state_dict(torch.load(run.model, weights_only=True))
    outputs = model(torch.from_numpy(IMAGES[160:]).permute(0, 3, 1, 2) / 255).detach()
    expected = {
        "accuracy": (outputs.argmax(1) == y)[y != ignored].float().mean().item(),
        "loss": torch.nn.functional.cross_entropy(outputs, y, ignore_index=ignored).item(),
    }
    assert {"accuracy": accuracy, "loss": loss} == pytest.approx(expected, rel=1e-4)
    assert fleet.evaluate(run)["models"][0]["metrics"] == pytest.approx(expected, rel=1e-4)
    fleet.publish(run)
    longer = fleet.train(run, "pytorch", model=run.settings().model, rounds=3)
    assert fleet.compare(longer)["verdict"]["code"] == "better"


def test_a_model_that_only_its_own_steps_can_score_is_scored_nowhere_else(fleet):
    run, scored = train_beside_a_small_board(fleet, partial(write_arrays, x=X, y=Y), OWN_STEP)
    assert "only its own steps can score it" in scored["zero"]["reason"]
    with pytest.raises(MeadowError, match="only its own steps can score it"):
        fleet.evaluate(run)


def test_models_of_two_frameworks_are_compared_only_where_both_are_installed(fleet, monkeypatch):
    for seed, name in enumerate("ab"):
        fleet.arrays(name, *blobs(300, seed))
    keras, module = fleet.train(learning_rate=1e-6), fleet.train(framework="pytorch", rounds=2)
    fleet.publish(keras)
    verdict = fleet.compare(module)["verdict"]
    own = [run.read()["metrics"]["accuracy"] for run in (module, keras)]
    assert (verdict["code"], [verdict["candidate"], verdict["live"]]) == ("better", pytest.approx(own))

    new = write_arrays(fleet.folder / "new", X, Y)

    def here(*runs):
        shutil.rmtree(cache := fleet.folder / "cache", ignore_errors=True)
        cache.mkdir()
        found = evaluate_here([(run, run.id.round) for run in runs], new, None, cache)
        return [each["metrics"]["accuracy"] for each in found["models"]]

    assert here(keras, module, keras) == [*here(keras), *here(module), *here(keras)]

    fleet.boards["b"].online = False  # its programs may be unable to run the new format
    monkeypatch.setattr("meadow.comparison.asking.REJOINING", 0.01)
    assert fleet.compare(module)["verdict"]["reason"].endswith("They could not both be scored on b.")

    fleet.boards["b"].online = True
    monkeypatch.setattr("meadow.frameworks.find_spec", lambda module: module == "torch" or None)
    verdict = fleet.compare(module)["verdict"]
    assert (verdict["better"], verdict["code"]) == (False, "other_framework")
    assert "plain fleet publish" in verdict["hint"]
    with pytest.raises(MeadowError, match="is for TensorFlow, which it does not have"):
        fleet.evaluate(module, keras)
    with pytest.raises(InputError, match="needs TensorFlow"):
        here(keras, module)

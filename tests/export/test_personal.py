"""Exports of the personal models of a one-machine run."""

import json
import shutil
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from meadow import formats
from meadow.errors import InputError
from meadow.export import personal_weights
from meadow.export.checkpoint_choice import choose_checkpoint
from meadow.export.exporter import Exporter
from meadow.export.runtimes import open_model
from meadow.runs.folder import RunFolder
from tests.export.training import train_in

X = np.random.RandomState(0).randn(200, 2).astype("float32")
WEIGHTS = np.array([1, -2, 3, -4, 0.5, 0], "float32")  # a Dense layer's kernel, then its bias


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("personal")
    np.savez(folder / "data.npz", x=X, y=(X[:, 0] > 0).astype(int))
    return train_in(folder, data="data.npz", model="logistic", personalize="true", rounds=2)


@pytest.fixture
def run(trained, tmp_path):
    """The first device has chosen its own weights, and the second the shared ones."""
    run = RunFolder(shutil.copytree(trained.path, tmp_path / "run"))
    found = run.read()["personal"]
    run.update(personal={n: found[n] | {"chosen": c} for n, c in (("device-1", "personal"), ("device-2", "shared"))})
    run.personal_weights("device-1").parent.mkdir(parents=True, exist_ok=True)
    np.savez(run.personal_weights("device-1"), format=formats.DEVICE_STATE, round=2, weights=WEIGHTS)
    return run


def by_hand():
    raised = np.exp(X @ WEIGHTS[:4].reshape(2, 2) + WEIGHTS[4:])
    return raised / raised.sum(1, keepdims=True)


@pytest.mark.parametrize("has_checkpoints", [True, False])
def test_a_device_gets_its_own_weights_or_is_told_that_it_chose_the_shared_ones(run, has_checkpoints):
    with closing(Exporter(run)) as exporter:
        [predicted] = exporter.predict_outputs(choose_checkpoint(run, "final"), [X], "device-1")
        if not has_checkpoints:
            shutil.rmtree(run.checkpoints)
        own, shared = (exporter.export("litert", device=name) for name in ("device-1", "device-2"))
    folders = [Path(each["folder"]) for each in (own, shared)]
    manifests = [json.loads((folder / "meadow.json").read_text()) for folder in folders]
    assert [(each.get("device"), each.get("personal")) for each in manifests] == [("device-1", True), (None, None)]
    assert folders[0].name == "litert-device-1"
    for found in (predicted, open_model(folders[0]).predict([X])):
        np.testing.assert_allclose(found, by_hand(), atol=1e-5)
    assert np.abs(open_model(folders[1]).predict([X]) - by_hand()).max() > 0.1
    assert "This is the shared model" in shared["notes"][0]


@pytest.mark.parametrize(
    "change, options, words",
    [
        (lambda run: None, {"device": "../pi"}, "has no device '../pi'"),
        (lambda run: None, {"round": 1}, "tuned from round 2, not from round 1"),
        (lambda run: run.update(local=None), {}, "stay on that device"),
        (lambda run: run.personal_weights("device-1").unlink(), {}, "are missing"),
        (lambda run: run.personal_weights("device-1").write_bytes(b"PK\x03\x04"), {}, "are damaged"),
        (lambda run: np.savez(run.personal_weights("device-1"), format=1, round=1, weights=WEIGHTS), {}, "round 1"),
    ],
)
def test_the_shared_model_never_passes_for_a_personal_one(run, change, options, words):
    change(run)
    with closing(Exporter(run)) as exporter, pytest.raises(InputError, match=words):
        exporter.export("litert", **{"device": "device-1"} | options)
    assert not run.exports.exists()


def test_the_converter_reads_the_format_that_a_device_writes():
    assert personal_weights.FORMAT == formats.DEVICE_STATE

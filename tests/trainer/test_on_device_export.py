"""A device converts its personal model with the trainer's own Python and TensorFlow."""

import json
import runpy
import tarfile
from pathlib import Path

import numpy as np
import pytest

from meadow.export.check import check
from meadow.export.on_device import convert_personal
from meadow.export.runtimes import open_model
from meadow.trainer.errors import Refusal
from meadow.trainer.inputs import table_scale
from meadow.trainer.npz import pack_arrays
from meadow.trainer.tensorflow.learner import Learner

JOBS = runpy.run_path(str(Path(__file__).with_name("builtin_jobs.py")))["JOBS"]
FILES = {"litert": "model.tflite", "savedmodel": "saved_model"}


def store(folder, job, format, quantize=None):
    """Write what a device keeps of a run, and the shared export's meadow.json. Return the tuned learner."""
    name, schema = JOBS[job]
    schema = dict({"columns": [], "eight_bit_images": False}, **schema)
    definition = {"model": name, "schema": schema, "loss": None, "metrics": None}
    definition.update(optimizer=None, learning_rate=None)
    learner = Learner(dict(definition, code=None))
    shared = np.frombuffer(learner.weights.flat(), "float32")
    tuned = shared + np.random.RandomState(0).normal(0, 0.02, len(shared)).astype("float32")
    learner.weights.set_flat(tuned.tobytes())
    for each in ("nano", ".model"):
        (folder / each).mkdir()
    np.savez(str(folder / "nano/personal.npz"), format=1, round=3, weights=tuned)
    (folder / ".model/frozen.npz").write_bytes(pack_arrays(learner.weights.frozen()))
    (folder / ".model/definition.json").write_text(json.dumps(dict(definition, manifest=learner.weights.manifest)))
    inputs = [{"name": "input", "shape": schema["input_shape"]}]
    template = {"round": 3, "model_format": format, "quantize": quantize, "file": FILES[format], "inputs": inputs}
    (folder / "template.json").write_text(json.dumps(template))
    return learner


def convert(folder, *digest):
    return convert_personal(folder, "nano", folder / "template.json", folder / "out.tar", *digest)


@pytest.mark.parametrize(
    "job, format, quantize",
    [
        ("mixed_targets", "litert", None),
        ("mixed_targets", "savedmodel", None),
        ("conv1d_forecast", "litert", "float16"),
        ("audio", "litert", None),
    ],
)
def test_the_converted_model_gives_what_the_trainer_does(tmp_path, job, format, quantize):
    learner = store(tmp_path, job, format, quantize)
    convert(tmp_path)
    with tarfile.open(str(tmp_path / "out.tar")) as archive:
        archive.extractall(str(tmp_path / "out"))
    schema = learner.definition["schema"]
    mean, deviation = table_scale(schema) or (0, 1)
    scaled = np.random.RandomState(1).uniform(-1, 1, (5, *schema["input_shape"])).astype("float32")
    found = open_model(tmp_path / "out").predict_all([scaled * deviation + mean])
    expected = learner.encoder.ordered(learner.model(scaled))
    assert len(found) == len(expected)
    for theirs, ours in zip(found, expected):
        np.testing.assert_allclose(theirs, ours, rtol=1e-3, atol=1e-5)
    assert check(tmp_path / "out")["runtime"]

    manifest = json.loads((tmp_path / "out/meadow.json").read_text())
    assert (manifest["device"], manifest["personal"]) == ("nano", True)
    assert convert(tmp_path, manifest["weights_sha256"]) == {"unchanged": True}


def test_a_lost_definition_is_explained(tmp_path):
    store(tmp_path, "labels", "litert")
    (tmp_path / ".model/definition.json").unlink()
    with pytest.raises(Refusal, match="incomplete"):
        convert(tmp_path, "the digest of other weights")
    assert not (tmp_path / "out.tar").exists()

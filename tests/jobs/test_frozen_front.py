"""Whole runs that fine-tune a head on frozen Keras layers."""

import numpy as np
import pytest

from meadow.runs.checkpoints import Checkpoints, load_checkpoint
from meadow.trainer.front.options import FOLDER_VARIABLE, LIMIT_VARIABLE
from meadow.trainer.tensorflow.front.split import KerasFront
from tests.jobs.conftest import said_in

TASK = """
import tensorflow as tf
L = tf.keras.layers

def build_model():
    frozen = [L.Dense(1024, "relu", trainable=False), L.Dense(32, trainable=False)]
    return tf.keras.Sequential([tf.keras.Input((400,)), *frozen, L.Dropout(0.2), L.Dense(2, "softmax")])
"""
CACHED = "The frozen layers' outputs are cached on device-1, device-2"


@pytest.fixture
def job(train, tmp_path, monkeypatch):
    """Runs the job on so many examples. The result's `computed` has each batch's size in the frozen layers."""
    (tmp_path / "code").mkdir()
    (tmp_path / "code/task.py").write_text(TASK)
    monkeypatch.setenv(FOLDER_VARIABLE, str(tmp_path / "features"))
    x, computed, compute = np.random.RandomState(0).normal(size=(120, 400)).astype("float32"), [], KerasFront.compute

    def counted(front, inputs):
        computed.extend([len(inputs)] * bool((np.abs(inputs) > 1).any()))  # the probes hold zeros and ones
        return compute(front, inputs)

    monkeypatch.setattr(KerasFront, "compute", counted)

    def job(examples=90, devices=2, **settings):
        np.savez(path := tmp_path / f"{examples}.npz", x=x[:examples], y=(x[:examples, 0] > 0).astype(int))
        computed.clear()
        run = train(devices, model="code/task.py", data=str(path), rounds=2, epochs=2, **settings)
        run.computed = sum(computed)
        return run

    return job


def weights_of(run):
    return load_checkpoint(Checkpoints(run.checkpoints).path(2)).weights


@pytest.mark.slow
def test_each_example_is_computed_once_across_rounds_and_runs_and_the_result_is_the_same(job, monkeypatch):
    first = job(compare_local=True)
    assert first.computed == 90 and said_in(first).count("frozen layers") == 1 and CACHED in said_in(first)
    assert job(120).computed == 30
    monkeypatch.setenv(LIMIT_VARIABLE, "0")
    whole = job(compare_local=True)
    assert whole.computed == 0 and "not cached on device-1, device-2: the cache's limit is 0 MB" in said_in(whole)
    np.testing.assert_allclose(weights_of(first), weights_of(whole), atol=1e-5)
    assert first.read_rounds()[-1]["metrics"] == pytest.approx(whole.read_rounds()[-1]["metrics"], rel=1e-4)


@pytest.mark.slow
def test_secure_aggregation_uses_the_cache(job):
    run = job(devices=3, secure_aggregation=True)
    assert run.computed == 90 and CACHED in said_in(run)


@pytest.mark.slow
def test_a_private_run_stores_no_features_and_says_why(job, tmp_path):
    run = job(privacy={"epsilon": 8, "delta": 1e-5, "clip": 1.0})
    assert said_in(run).count("not cached on device-1, device-2: under training.privacy") == 1
    assert not (tmp_path / "features").exists()

"""The built-in models, checked against NumPy where there is an answer to compute."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf

from meadow.trainer.builtin.spectrogram import AMPLITUDE_GAIN, log_mel
from meadow.trainer.errors import Refusal
from meadow.trainer.inputs import Inputs
from meadow.trainer.tensorflow.builtin import KERAS, build_builtin
from meadow.trainer.tensorflow.models import compile_model
from meadow.trainer.tensorflow.probing import scaled_by_model

jobs = SimpleNamespace(**runpy.run_path(str(Path(__file__).with_name("builtin_jobs.py"))))


def tone(pitch, rate, samples):
    return np.sin(2 * np.pi * pitch * np.arange(samples) / rate).astype("float32")[None] / 4


def bands_of(clip, schema):
    samples = tf.keras.Input(schema["input_shape"])
    return tf.keras.Model(samples, log_mel(KERAS, samples, schema))(clip).numpy()[0]


@pytest.mark.parametrize("job", sorted(jobs.JOBS))
def test_an_answer_depends_on_its_own_example_alone_and_meadow_does_the_scaling(job):
    name, schema = jobs.JOBS[job]
    model, batch = jobs.with_random_weights(build_builtin(name, schema)), jobs.examples_for(schema)
    batch[1:] *= 100
    for together, alone in zip(*(tf.nest.flatten(model(each)) for each in (batch, batch[:1]))):
        np.testing.assert_allclose(together[:1], alone, rtol=1e-4, atol=1e-5)
    assert scaled_by_model(model, Inputs(schema, model), "columns" in schema) == []


@pytest.mark.parametrize("name, rows", [("logistic", 1), ("mlp", 2), ("conv1d", 1), ("conv1d", 9)])
@pytest.mark.parametrize("scaled", [True, False])
def test_a_forecast_starts_as_the_last_row_in_the_columns_units(name, rows, scaled):
    standard = np.random.RandomState(0).normal(size=(5, rows, 3))
    raw = standard * jobs.DEVIATIONS + jobs.MEANS
    for job, places in ((jobs.ONE_AHEAD, [1]), (jobs.TWO_AHEAD, [2, 0])):
        model = build_builtin(name, jobs.table(rows, scaled=scaled, **job))
        np.testing.assert_allclose(model(np.float32(standard if scaled else raw)), raw[:, -1, places], rtol=1e-5)


def test_the_forecast_of_logistic_is_linear():
    schema = jobs.table(6, **jobs.ONE_AHEAD)
    model, batch = jobs.with_random_weights(build_builtin("logistic", schema)), jobs.examples_for(schema)
    np.testing.assert_allclose(model(batch.mean(0, keepdims=True))[0], np.mean(model(batch), 0), rtol=1e-5)


def test_an_unscaled_forecast_follows_each_columns_unit():
    schema = jobs.table(6, scaled=False, **jobs.TWO_AHEAD)
    model, batch = jobs.with_random_weights(build_builtin("conv1d", schema)), jobs.examples_for(schema)
    found = model(batch * np.float32([1000, 1, 0.01])) / np.float32([0.01, 1000])
    np.testing.assert_allclose(found, model(batch), atol=1e-4)


def test_alike_targets_share_an_output_and_others_are_named():
    quantities, labels = (build_builtin(*jobs.JOBS[job]) for job in ("quantities", "labels"))
    np.testing.assert_allclose(quantities(np.zeros((1, 12, 12, 1), "float32")), [[5, 0]])
    np.testing.assert_allclose(labels(np.zeros((1, 3), "float32")), [[0.5, 0.5]])
    named = build_builtin("mlp", jobs.table(**jobs.MIXED))(np.zeros((1, 3), "float32"))
    found = {name: output.numpy()[0].astype(float).round(2).tolist() for name, output in named.items()}
    assert found == {"z/1": [0.33] * 3, "a b": [5], "Ü": [0.33] * 3, "m": [-1]}


@pytest.mark.parametrize("shape", [(1,), (3, 2), (1, 1, 1), (5, 131, 3), (2, 3, 4, 5)])
def test_the_autoencoder_gives_its_inputs_shape(shape):
    schema = jobs.anomalies(jobs.arrays(*shape))
    assert build_builtin("autoencoder", schema)(jobs.examples_for(schema)).shape == (4, *shape)


def test_the_autoencoder_cannot_copy_a_value_far_out_of_range():
    model = jobs.with_random_weights(build_builtin("autoencoder", jobs.anomalies(jobs.arrays(1))))
    np.testing.assert_allclose(model(np.float32([[1e4]])), model(np.float32([[1e6]])))


def test_the_score_of_a_sound_is_the_error_of_its_bands():
    schema = jobs.anomalies(jobs.clips())
    model, clip = build_builtin("autoencoder", schema), tone(440, 8000, 4000)
    subtract = next(layer for layer in model.layers if isinstance(layer, tf.keras.layers.Subtract))
    errors = tf.keras.Model(model.input, subtract.output)(clip)
    assert np.mean(np.square(model(clip) - clip)) == pytest.approx(np.mean(np.square(errors)), rel=1e-4)


def test_the_convolution_computes_numpys_fourier_transform():
    model, clip = build_builtin("audio", jobs.clips()), jobs.examples_for(jobs.clips())[:1]
    parts = tf.keras.Model(model.input, model.get_layer("fourier").output)(clip).numpy()[0, 3] / AMPLITUDE_GAIN
    expected = np.fft.rfft(clip[0, 384:640] * np.hanning(257)[:-1])[1:] / 128
    np.testing.assert_allclose(parts[:128] - 1j * parts[128:], expected, atol=1e-6)


@pytest.mark.parametrize("rate, recorded", [(8000, 8000), (16000, 8000), (8000, 44100), (44100, 8000)])
def test_a_pitch_lands_in_its_mel_band_whatever_the_rate(rate, recorded):
    mels = 2595 * np.log10(1 + np.array([20, 4000]) / 700)
    centres = 700 * (10 ** (np.linspace(*mels, 34)[1:-1] / 2595) - 1)
    clip = np.hstack([tone(centres[band], rate, rate // 4) for band in (5, 28)])
    bands = bands_of(clip, jobs.clips(clip.shape[1], rate, recorded))
    assert [bands[0].argmax(), bands[-1].argmax()] == [5, 28]


def test_audio_ignores_loudness_and_takes_silence():
    model, clip = build_builtin("audio", jobs.clips()), tone(440, 8000, 4000) * np.float32(np.linspace(0, 1, 4000))
    loud, quiet, silent, higher = model(np.vstack([clip, clip / 10, clip * 0, tone(900, 8000, 4000)])).numpy()
    np.testing.assert_allclose(quiet, loud, atol=5e-3)
    np.testing.assert_allclose(silent, 1 / 3, atol=1e-6)
    assert np.abs(higher - loud).max() > 5e-3


@pytest.mark.parametrize(
    "schema", [jobs.arrays(256), jobs.arrays(900, 1), jobs.clips(400, 4000), jobs.clips(19200, 192_000, 192_000)]
)
def test_audio_takes_plain_arrays_and_the_shortest_clips(schema):
    assert np.isfinite(build_builtin("audio", schema)(jobs.examples_for(schema))).all()


def test_the_settings_override_a_models_own_learning_rate():
    definition = dict.fromkeys(["code", "loss", "metrics", "optimizer", "learning_rate"])
    for settings, expected in (({}, 0.003), ({"learning_rate": 0.5}, 0.5), ({"optimizer": {"name": "sgd"}}, 0.01)):
        model = compile_model(dict(definition, model="conv1d", schema=jobs.table(4), **settings)).model
        assert model.optimizer.get_config()["learning_rate"] == pytest.approx(expected)


@pytest.mark.parametrize(
    "name, schema, problem, fix",
    [
        ("autoencoder", jobs.table(), "predicts no label", "training.target to 'anomalies'"),
        ("cnn", jobs.anomalies(jobs.arrays(12, 12, 1)), "cannot find anomalies", "'autoencoder'"),
        ("cnn", jobs.clips(10_000), "examples are sound", "'audio'"),
        ("audio", jobs.table(300), "the data is a table", "'auto'"),
        ("audio", jobs.arrays(4000, 2), r"\(4000, 2\)", "'auto'"),
        ("audio", jobs.arrays(100), "256 or more", "'auto'"),
        ("conv1d", jobs.table(), "one row", "training.window"),
        ("conv1d", jobs.arrays(12, 12, 1), "steps, channels", "'auto'"),
    ],
)
def test_a_model_that_does_not_suit_the_job_is_refused_with_the_fix(name, schema, problem, fix):
    with pytest.raises(Refusal, match=problem) as refused:
        build_builtin(name, schema)
    assert fix in refused.value.hint

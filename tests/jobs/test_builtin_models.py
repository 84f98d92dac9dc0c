"""Choosing a built-in model, and what becomes of one outside Meadow."""

import json
import zipfile

import numpy as np
import pytest
import tensorflow as tf

from meadow.data.schema import Schema
from meadow.export.runtimes import LiteModel
from meadow.export.source_model import SourceModel
from meadow.export.to_litert import to_litert
from meadow.runs.suited_model import suited_model
from meadow.trainer.builtin.suitability import require_suited
from meadow.trainer.inputs import Inputs, table_scale
from meadow.trainer.tensorflow.blueprint import describe_saved
from meadow.trainer.tensorflow.builtin import build_builtin
from meadow.trainer.tensorflow.rebuild import rebuild
from meadow.trainer.tensorflow.saving import modules_in
from tests.trainer import builtin_jobs as jobs

TWO = jobs.several(jobs.target("a"), jobs.target("b"))


@pytest.mark.parametrize(
    "schema, name",
    [
        *[(jobs.arrays(*shape), "cnn") for shape in [(28, 28, 1), (10, 10), (784,), (100,), (50, 12)]],
        (jobs.arrays(28, 28, eight_bit_images=True, **TWO), "cnn"),
        (jobs.arrays(50, 12, **TWO), "conv1d"),
        (jobs.arrays(50, 12, **jobs.ONE_AHEAD), "conv1d"),
        (jobs.table(1), "conv1d"),
        (jobs.table(100), "conv1d"),
        *[(jobs.arrays(*shape), "mlp") for shape in [(1,), (81,), (101,), (8, 8, 3), (12, 12, 12, 1)]],
        (jobs.clips(10_000), "audio"),
        (jobs.anomalies(jobs.clips()), "autoencoder"),
        (jobs.anomalies(jobs.arrays(28, 28, 1)), "autoencoder"),
    ],
)
def test_a_job_gets_a_model_that_takes_it_and_keeps_the_cnn_of_0_2(schema, name):
    assert suited_model(Schema(**{"eight_bit_images": False} | schema)) == name
    require_suited(name, schema)


@pytest.mark.filterwarnings("ignore:Skipping variable loading for optimizer")  # it has taken no step
@pytest.mark.parametrize("job", ["audio", "conv1d_one_row", "autoencoder_images", "autoencoder_sound"])
def test_a_model_holds_only_kerass_own_code_and_converts_to_litert(job, tmp_path):
    name, schema = jobs.JOBS[job]
    model, batch = jobs.with_random_weights(build_builtin(name, schema)), jobs.examples_for(schema)
    model.save(tmp_path / "model.keras")
    with zipfile.ZipFile(tmp_path / "model.keras") as archive:
        assert all(module.startswith("keras") for module in modules_in(json.loads(archive.read("config.json"))))
    expected = tf.keras.models.load_model(tmp_path / "model.keras", safe_mode=True)(batch)
    np.testing.assert_array_equal(expected, model(batch))
    mean, deviation = table_scale(schema) or (0, 1)
    lite = LiteModel(to_litert(SourceModel(model, Inputs(schema, model), schema).graph))
    np.testing.assert_allclose(lite.predict([np.float32(batch * deviation + mean)]), expected, atol=1e-3)


def test_an_unscaled_forecast_in_float16_takes_columns_that_stand_still():
    name, schema = jobs.JOBS["unscaled_forecast"]
    model = jobs.with_random_weights(build_builtin(name, schema))
    lite = LiteModel(to_litert(SourceModel(model, Inputs(schema, model), schema).graph, "float16"))
    np.testing.assert_allclose(lite.predict([np.full((1, 8, 3), 230, "float32")]), [[230, 230]])


@pytest.mark.parametrize("file, by_name", [("model.keras", False), ("model.h5", True)])
def test_a_saved_model_keeps_each_outputs_loss_weight_and_metrics(file, by_name, tmp_path):
    def each(*values):
        return dict(zip("ab", values, strict=True)) if by_name else list(values)

    given, losses = tf.keras.Input((3,)), tf.keras.losses
    model = tf.keras.Model(given, [tf.keras.layers.Dense(1, name=name)(given) for name in "ab"])
    model.compile("adam", each(losses.Huber(), "mae"), each(0.25, 4.0), weighted_metrics=each(["mae"], ["mse"]))
    model.save(tmp_path / file)
    (tmp_path / "blueprint.json").write_text(json.dumps(describe_saved(str(tmp_path / file), False)))
    rebuilt = rebuild(str(tmp_path / "blueprint.json"))
    rebuilt.set_weights(model.get_weights())
    batch = np.ones((2, 3)), [np.full((2, 1), 5.0)] * 2
    assert rebuilt.test_on_batch(*batch, return_dict=True) == model.test_on_batch(*batch, return_dict=True)

from pathlib import Path

import pytest

from tests.export.training import train_in
from tests.support import small_images

TASK = """
import tensorflow as tf

layers = tf.keras.layers


class Odd(layers.Layer):
    def call(self, x):
        return {}


def build_model():
    body = [layers.Flatten(name="flat"), layers.Dense(4, name="first"), Odd(name="odd")]
    return tf.keras.Sequential([tf.keras.Input((12, 12, 1)), *body, layers.Dense(3, name="last")])
"""


def run_with(folder, expression):
    (folder / "task.py").write_text(TASK.format(expression))
    return train_in(folder, model="task.py", data=small_images(folder / "data.npz", 60), rounds=1)


def test_a_layer_that_the_conversion_damages_is_named(fleet, tmp_path, monkeypatch):
    import keras

    from meadow.export import converters

    run, convert = run_with(tmp_path, "tf.tanh(x)"), converters.to_litert
    whole = fleet("export", run.path, "--format=litert", "--layers", "--json")
    assert whole["first_diverging"] is None
    assert fleet("export", run.path, "--json")["notes"] == ["Loading it needs your own Odd, as custom_objects."]
    model = keras.models.load_model(run.model, {"Odd": keras.layers.Identity})
    bias = model.get_layer("first").get_weights()[1]
    monkeypatch.setattr(
        converters, "to_litert", lambda *given: convert(*given).replace(bias.tobytes(), (bias + 1).tobytes())
    )

    damaged = fleet("export", run.path, "--format=litert", "--layers", "--json", "--out", tmp_path / "out", status=1)
    assert [layer["name"] for layer in damaged["layers"] if not layer["diverges"]] == ["flat"]
    assert "first layer to diverge is 'first'" in damaged["error"]["message"]
    assert not Path(tmp_path / "out").exists()


@pytest.mark.parametrize(
    "format, expression, operation",
    [
        ("litert", "tf.linalg.cholesky(1 + x[..., None, None] ** 2)[..., 0, 0]", "Cholesky"),
        ("onnx", "tf.math.lgamma(1 + x * x)", "Lgamma"),
    ],
)
def test_what_a_format_cannot_express_is_refused_by_layer(fleet, tmp_path, format, expression, operation):
    run = run_with(tmp_path, expression)
    said = fleet("export", run.path, "--format", format, status=2)
    assert f"{format} cannot express the layer 'odd' (Odd): it has no operation {operation}" in said
    assert not list((run.path / "exports").iterdir())

"""The built-in models, sized from the schema.

They hold only Keras's own layers, so that a saved one loads without Meadow. None uses batch normalization, whose
statistics would differ from device to device.
"""

from functools import partial
from typing import Any, Dict

import tensorflow as tf

from meadow.trainer.tensorflow.builtin import audio, autoencoder, bodies, forecast, heads
from meadow.trainer.tensorflow.builtin.suitability import require_suited

STACKS = {"cnn": bodies.cnn, "mlp": bodies.mlp, "logistic": bodies.logistic}
LEARNING_RATES = {"conv1d": 0.003, "autoencoder": 0.003, "audio": 0.002}  # Adam's. The others have Keras's default


def build_builtin(name: str, schema: Dict[str, Any]) -> Any:
    """Return the built-in model of that name. Raise Refusal, with the fix, if it does not suit the job."""
    require_suited(name, schema)
    shape = list(schema["input_shape"])
    if name in STACKS and not (schema.get("targets") or schema.get("horizon")):
        body = STACKS[name](shape)
        return tf.keras.Sequential([tf.keras.Input(shape), *body, *heads.head(schema)], name=name)
    example = tf.keras.Input(shape)
    model = tf.keras.Model(example, _outputs(name, example, schema), name=name)
    if name in LEARNING_RATES and not schema.get("horizon"):  # larger steps would drown a slow column's changes
        model.compile(tf.keras.optimizers.Adam(LEARNING_RATES[name]))
    return model


def _outputs(name: str, example: Any, schema: Dict[str, Any]) -> Any:
    if name == "autoencoder":
        return autoencoder.reconstruction(example, schema)
    if schema.get("horizon"):
        return forecast.later_values(example, schema, None if name == "logistic" else partial(_features, name, schema))
    return heads.outputs(_features(name, schema, example), schema)


def _features(name: str, schema: Dict[str, Any], example: Any) -> Any:
    if name == "audio":
        return audio.features(example, schema)
    if name == "conv1d":
        return bodies.conv1d(example)
    return bodies.through(STACKS[name](list(schema["input_shape"])), example)

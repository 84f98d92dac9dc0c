"""Builds the built-in models from Keras's own layers alone, so that a saved one loads without Meadow."""

from typing import Any, Dict

import tensorflow as tf

from meadow.trainer.builtin import STACKS, heads, learning_rate_of, outputs_of
from meadow.trainer.builtin.suitability import require_suited
from meadow.trainer.builtin.vocabulary import Layers

layers = tf.keras.layers
KERAS = Layers(
    log=getattr(tf.keras, "ops", tf.math).log,
    **{name: getattr(layers, name) for name in Layers._fields if name != "log"},
)


def build_builtin(name: str, schema: Dict[str, Any]) -> Any:
    """Return the built-in model of that name. Raise Refusal, with the fix, if it does not suit the job."""
    require_suited(name, schema)
    shape = list(schema["input_shape"])
    if name in STACKS and not (schema.get("targets") or schema.get("horizon")):
        body = STACKS[name](KERAS, shape)
        return tf.keras.Sequential([tf.keras.Input(shape), *body, *heads.head(KERAS, schema)], name=name)
    example = tf.keras.Input(shape)
    model = tf.keras.Model(example, outputs_of(KERAS, name, example, schema), name=name)
    learning_rate = learning_rate_of(name, schema)
    if learning_rate:
        model.compile(tf.keras.optimizers.Adam(learning_rate))
    return model

"""Models that cannot be federated, each with the reason and what to do."""

from typing import Any, Optional

import tensorflow as tf

from meadow.trainer.errors import Refusal


def require_supported(model: Any) -> None:
    layers = list(model._flatten_layers())
    for layer in layers:
        if isinstance(layer, tf.keras.layers.RNN) and layer.stateful:
            raise Refusal(
                f"the layer {layer.name!r} is stateful, and stateful layers cannot be federated by shuffled batches",
                "Remove stateful=True and the fixed batch size, and give each example a longer window.",
            )
    takes_strings = any(tf.as_dtype(each.dtype) == tf.string for each in getattr(model, "inputs", None) or ())
    if takes_strings or any(type(layer).__name__ in ("TextVectorization", "StringLookup") for layer in layers):
        raise Refusal(
            "the model takes strings, but text reaches a model as numbers, one for each character",
            'Start it with Embedding(len(schema["characters"]) + 1, ...). For words, apply TextVectorization with a '
            "fixed vocabulary in load_data(path), and return the numbers.",
        )


def batch_size_hint(model: Any) -> Optional[str]:
    """Return the fix, if the model's input has a fixed batch size."""
    sizes = [each.shape[0] for each in getattr(model, "inputs", None) or () if each.shape[0]]
    if not sizes:
        return None
    return f"Its input is fixed at {sizes[0]} examples, and a device's last batch is shorter. Use Input(shape)."

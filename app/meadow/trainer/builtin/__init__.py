"""One description of the built-in models, sized from the schema, which each framework builds with its own `Layers`.

None uses batch normalization, whose statistics would differ from device to device.
"""

from functools import partial
from typing import Any, Dict, Optional

from meadow.trainer.builtin import audio, autoencoder, bodies, forecast, heads
from meadow.trainer.builtin.vocabulary import Layers, through

STACKS = {"cnn": bodies.cnn, "mlp": bodies.mlp, "logistic": bodies.logistic}
LEARNING_RATES = {"conv1d": 0.003, "autoencoder": 0.003, "audio": 0.002}


def outputs_of(layers: Layers, name: str, example: Any, schema: Dict[str, Any]) -> Any:
    """Apply the model of that name to the symbolic `example`. Return one output, or a dictionary of them."""
    if name == "autoencoder":
        return autoencoder.reconstruction(layers, example, schema)
    if schema.get("horizon"):
        body = None if name == "logistic" else partial(_features, layers, name, schema)
        return forecast.later_values(layers, example, schema, body)
    return heads.outputs(layers, _features(layers, name, schema, example), schema)


def learning_rate_of(name: str, schema: Dict[str, Any]) -> Optional[float]:
    """Return the model's own learning rate for Adam, or None if Adam's default suits it."""
    return None if schema.get("horizon") else LEARNING_RATES.get(name)  # large steps drown a slow column's changes


def _features(layers: Layers, name: str, schema: Dict[str, Any], example: Any) -> Any:
    if name == "audio":
        return audio.features(layers, example, schema)
    if name == "conv1d":
        return bodies.conv1d(layers, example)
    return through(STACKS[name](layers, list(schema["input_shape"])), example)

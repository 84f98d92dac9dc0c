"""The checks that an autoencoder's output can be compared with its input."""

from typing import Any, Dict, List

import numpy as np
import torch

from meadow.trainer.autoencoders import range_warnings, require_fitting_loss
from meadow.trainer.errors import Refusal
from meadow.trainer.inputs import Inputs
from meadow.trainer.pytorch.probing import scaled_by_model
from meadow.trainer.pytorch.reading import Reading
from meadow.trainer.pytorch.targets import is_scrambled
from meadow.trainer.pytorch.trial import last_operation

ARITHMETIC = ("Add", "Addcmul", "Sub", "Mul", "Div")


def require_same_shape(reading: Reading, schema: Dict[str, Any]) -> None:
    shape, given = tuple(reading.found[0].own.shape[1:]), reading.trial.network.layout.given_schema["input_shape"]
    if np.prod(shape) != np.prod(given) or is_scrambled(shape, given):
        raise Refusal(
            f"to find anomalies the model must reconstruct its input, of the shape {tuple(given)}, "
            f"but its output has the shape {shape}",
            'End it with a layer that gives schema["input_shape"], '
            "or remove training.model to use the built-in autoencoder.",
        )


def reconstruction_notes(reading: Reading, inputs: Inputs, definition: Dict[str, Any], loss: str) -> List[str]:
    """Return any warnings about the scores. Raise Refusal if the `loss`, which is a name, cannot fit the inputs."""
    schema, output = definition["schema"], reading.found[0].own
    last, is_table = last_operation(output), bool(schema.get("columns"))
    is_left_raw = bool(scaled_by_model(reading.trial.network, inputs, is_table))
    if is_left_raw and definition["code"] and last not in ARITHMETIC:
        raise Refusal(
            "the model rescales its input and does not scale its output back, so the two cannot be compared",
            "Remove that scaling, since Meadow scales tables and images. Or end `forward` with the inverse.",
        )
    require_fitting_loss("crossentropy" in loss or "bce" in loss, last, schema, is_left_raw)
    if "withlogits" in loss.replace("_", ""):
        hint = "End the model with a sigmoid and use nn.BCELoss(), or use the loss mse."
        raise Refusal("the model returns logits, which cannot be compared with its input", hint)
    notes = range_warnings(last, schema, is_left_raw)
    (again,) = reading.by_target(reading.trial.outputs(seed=1))
    if not torch.allclose(again, output, 1e-3, 1e-5, equal_nan=True):
        notes.append(
            "Warning: the model draws random numbers outside training, so an example's score differs each time. "
            "In a VAE, decode the encoder's mean unless `self.training`"
        )
    return notes

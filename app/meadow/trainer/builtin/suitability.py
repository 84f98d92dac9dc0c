"""Refuses a built-in model that does not suit the job."""

from typing import Any, Dict

from meadow.trainer.errors import Refusal
from meadow.trainer.image_sizes import SMALLEST_IMAGE, fits_cnn

SHORTEST_CLIP = 256  # samples


def require_suited(name: str, schema: Dict[str, Any]) -> None:
    if schema.get("inputs") or schema.get("characters") is not None:
        kind = "several inputs" if schema.get("inputs") else "text"
        raise Refusal(f"the model {name!r} cannot take {kind}", "Set training.model to a task.py of your own.")
    if schema.get("anomalies") and name != "autoencoder":
        raise Refusal(
            f"the model {name!r} cannot find anomalies, since it does not reconstruct its input",
            "Set training.model to 'autoencoder' or your own task.py.",
        )
    if name == "autoencoder" and not schema.get("anomalies"):
        raise Refusal(
            "the model 'autoencoder' finds anomalies, and predicts no label",
            "Set training.target to 'anomalies', or training.model to 'auto'.",
        )
    shape = list(schema["input_shape"])
    found = f"an example has the shape {tuple(shape)}"
    if name == "cnn" and schema.get("sound"):
        raise Refusal("the model 'cnn' needs images, but the examples are sound", "Set training.model to 'audio'.")
    if name == "cnn" and not fits_cnn(shape):
        raise Refusal(
            f"the model 'cnn' needs images of at least {SMALLEST_IMAGE} by {SMALLEST_IMAGE} pixels, with channels "
            f"last, but {found}",
            "Set training.model to 'mlp', 'logistic' or your own task.py.",
        )
    if name == "conv1d" and schema.get("columns") and len(shape) == 1:
        raise Refusal(
            "the model 'conv1d' needs windows of rows, but an example is one row",
            "Set training.window to the number of rows in an example, or training.model to 'mlp'.",
        )
    if name == "conv1d" and len(shape) > 2:
        raise Refusal(
            f"the model 'conv1d' needs examples of the shape (steps, channels), but {found}",
            "Set training.model to 'auto' or your own task.py.",
        )
    if name == "audio" and (schema.get("columns") or shape[1:] not in ([], [1]) or shape[0] < SHORTEST_CLIP):
        found = "the data is a table" if schema.get("columns") else found
        raise Refusal(
            f"the model 'audio' needs WAV files, or arrays of {SHORTEST_CLIP} or more samples of one channel, "
            f"but {found}",
            "Set training.model to 'auto' or your own task.py.",
        )

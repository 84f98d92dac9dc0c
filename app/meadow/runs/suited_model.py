"""Chooses the built-in model for a job whose settings name none."""

from meadow.data.schema import Schema
from meadow.frameworks import PYTORCH, TENSORFLOW
from meadow.trainer.image_sizes import fits_cnn


def suited_model(schema: Schema, framework: str = TENSORFLOW) -> str:
    """Return a built-in model that takes the schema's examples. None takes text or several inputs."""
    if schema.anomalies:
        return "autoencoder"
    if schema.sound:
        return "audio"
    shape = schema.input_shape
    is_new_job = bool(schema.horizon or schema.targets) and len(shape) < 3 and not schema.holds_images
    if fits_cnn(shape) and not is_new_job:  # Meadow 0.2 trained `cnn` on all of these, even on windows of rows
        return "cnn"
    if framework == PYTORCH and len(shape) == 3 and shape[0] in (1, 3, 4) and fits_cnn(shape[1:]):  # channels first
        return "cnn"
    return "conv1d" if len(shape) == 2 else "mlp"

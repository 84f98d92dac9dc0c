"""Turns a model's outputs into classes and scores. It needs only NumPy, so devices without TensorFlow use it too."""

from typing import Any, Dict, Optional

import numpy as np


def probabilities(outputs: Any, logits: bool) -> Any:
    """Return a probability for each class. A single output stands for the second of two classes."""
    outputs = np.asarray(outputs, "float64")
    outputs = outputs[:, None] if outputs.ndim == 1 else outputs
    if outputs.shape[-1] == 1:
        outputs = np.concatenate([np.zeros_like(outputs) if logits else 1 - outputs, outputs], -1)
    if logits:
        outputs = np.exp(outputs - outputs.max(-1, keepdims=True))
        outputs /= outputs.sum(-1, keepdims=True)
    return outputs


def chosen_classes(outputs: Any, kind: Optional[str], classes: int) -> Any:
    """Return the index of each predicted class. `kind` is the schema's `outputs`: class, logits or probabilities."""
    if kind == "class":
        return np.rint(np.nan_to_num(np.asarray(outputs, "float64"))).clip(0, classes - 1).astype(int)
    return probabilities(outputs, kind == "logits").argmax(-1)


def choices(outputs: Any, each_yes_or_no: bool, logits: bool) -> Any:
    """Return the chosen class at each place, or whether each output says yes."""
    return outputs > (0 if logits else 0.5) if each_yes_or_no else outputs.argmax(-1)


def class_scores(outputs: Any, indices: Any, logits: bool) -> Dict[str, float]:
    chances = probabilities(outputs, logits)
    chances, indices = chances.reshape(-1, chances.shape[-1]), np.asarray(indices, int).reshape(-1)
    right = np.clip(chances[np.arange(len(indices)), indices], 1e-7, 1)
    return {"accuracy": float((chances.argmax(-1) == indices).mean()), "cross_entropy": float(-np.log(right).mean())}


def value_scores(outputs: Any, targets: Any) -> Dict[str, float]:
    errors = np.asarray(outputs, "float64").reshape(-1) - targets.reshape(-1)
    return {"mae": float(np.abs(errors).mean()), "mse": float(np.square(errors).mean())}

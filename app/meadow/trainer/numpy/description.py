"""A light model's description: the JSON from which a board with no framework trains the head of a run's model.

    format        FORMAT
    framework     whose formulas the optimizer and the cross-entropies follow
    front         litert or onnx, or None for a model that is all head
    inputs        how many inputs the head has: the front's outputs, or else the model's own inputs
    layers        see head.py. Values are numbered: first the head's inputs, then each layer's output
    outputs       the value for each of the model's outputs, in the order of the targets
    losses        see objective.py, as for `penalties`
    metrics       see metrics.py
    optimizer     see optimizers.py
    encoder       from `encoder_facts`
    output_kind   the framework's learner's
    features      the shape of each of the front's outputs. The proof adds this, and `has_own_optimizer` under privacy

A tensor is named by its index in the run's manifest. A frozen one is written out, as {"values": [...]}.
"""

import json
from pathlib import Path
from typing import Any, Dict

from meadow.trainer.batches import Encoder
from meadow.trainer.errors import Refusal

FORMAT = 1

Spec = Dict[str, Any]  # the description, or one of its layers, losses or metrics


def not_light(reason: str, fix: str = "") -> Refusal:
    """Return the error for a model that a light device cannot train as its framework would."""
    hint = f"{fix} Or give" if fix else "Give"
    hint += " those devices role: evaluate, or leave them out with --only."
    return Refusal(f"devices with role: light cannot train this model: {reason}", hint, "not_light")


def read_description(path: str) -> Spec:
    description: Spec = json.loads(Path(path).read_text())
    if description.get("format") != FORMAT:
        raise Refusal("the server's light model is of a format that this device does not know", "Run fleet deploy.")
    return description


def encoder_facts(encoder: Encoder) -> Spec:
    """Return what only the built model can tell of the form of its inputs and targets."""
    parts = [
        {
            **{key: getattr(part, key) for key in ("labels", "logits", "places", "ignored", "outputs")},
            "shape": [int(size) for size in part._output_shape],
        }
        for part in encoder.parts
    ]
    shapes = [[int(size) for size in form["shape"]] for form in encoder._inputs.forms]
    return {"inputs": shapes, "outputs": max(1, len(encoder._arrangement.keys)), "parts": parts}

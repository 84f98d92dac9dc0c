"""The last layers of a built-in model, which turn its features into each target."""

from typing import Any, Dict, List

import numpy as np

from meadow.trainer.batches import is_yes_or_no
from meadow.trainer.builtin.vocabulary import Layers, through


def head(layers: Layers, schema: Dict[str, Any]) -> List[Any]:
    """Return the layers for one target."""
    if schema["classes"]:
        return [layers.Dense(len(schema["classes"]), activation="softmax")]
    shape = schema["output_shape"]
    last = layers.Dense(int(np.prod(shape)), activation="sigmoid" if is_yes_or_no(schema) else None)
    stack = [last, *([layers.Reshape(shape)] if len(shape) > 1 else [])]
    if schema.get("target_deviation"):  # unscaled, a large target such as a price takes thousands of steps to reach
        stack.append(layers.Rescaling(schema["target_deviation"], schema["target_mean"]))
    return stack


def outputs(layers: Layers, features: Any, schema: Dict[str, Any]) -> Any:
    """Return one output if the targets are alike, with a unit for each, and else a dictionary of outputs by name."""
    targets = schema.get("targets")
    if not targets:
        return through(head(layers, schema), features)
    if all(len(target["classes"]) == 2 for target in targets):
        return layers.Dense(len(targets), activation="sigmoid")(features)
    if all(map(_is_one_quantity, targets)):
        means = [target.get("target_mean") or 0.0 for target in targets]
        deviations = [target.get("target_deviation") or 1.0 for target in targets]
        return layers.Rescaling(deviations, means)(layers.Dense(len(targets))(features))
    return {target["name"]: through(head(layers, dict(schema, **target)), features) for target in targets}


def _is_one_quantity(target: Dict[str, Any]) -> bool:
    return not target["classes"] and np.prod(target["output_shape"]) == 1 and not is_yes_or_no(target)

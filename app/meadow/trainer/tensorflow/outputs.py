"""Matches a model's outputs, and the user's `compile` arguments for them, to the targets."""

from typing import Any, Dict, List

import tensorflow as tf

from meadow.trainer.arrangements import Spelling, matched, require_a_unit_each
from meadow.trainer.batches import ONE_OUTPUT, Arrangement
from meadow.trainer.errors import Refusal

KERAS = Spelling("keras.Model(inputs, {{{}}})", "Dense({})", 'Dense({}, "sigmoid")')


def arrangement_of(model: Any, outputs: Any, schema: Dict[str, Any]) -> Arrangement:
    """Return which of the model's `outputs` is for which target. Raise Refusal if they do not match."""
    names = [target["name"] for target in schema.get("targets") or ()]
    if tf.is_tensor(outputs):
        arrangement = ONE_OUTPUT
    else:
        is_named = isinstance(outputs, dict)
        keys = list(outputs) if is_named else list(range(len(outputs)))
        if not all(tf.is_tensor(outputs[key]) for key in keys):
            raise Refusal(
                "the model's outputs are nested", "Return one dictionary or list, with a tensor in each place."
            )
        arrangement = Arrangement(dict if is_named else tuple if isinstance(outputs, tuple) else list, keys)
    if len(arrangement.keys) < 2:
        if names:
            require_a_unit_each(arrangement.unpack(outputs)[0], schema["targets"], KERAS)
        return arrangement
    if not names:
        if schema.get("anomalies"):
            raise Refusal("the model has several outputs", "Give it one output: the reconstruction of its input.")
        raise Refusal(
            "the model has several outputs, but the data has one target",
            "Give it one output, list several columns in training.label, or let load_data return a dictionary as y.",
        )
    given = list(map(str, keys)) if is_named else _output_names(model, len(keys))
    return matched(arrangement, given, names, KERAS)


def for_each_output(model: Any, arrangement: Arrangement, own: Dict[str, Any], argument: str) -> List[Any]:
    """Return what the user's `compile` gave each output as this `argument`, in the targets' order. None is nothing."""
    given, keys = own.get(argument), arrangement.keys
    flat = sorted(keys)  # the order in which Keras lists the outputs
    if isinstance(given, dict):
        layers = dict(zip(flat, _output_names(model, len(keys))))
        for names in ([keys] if arrangement.kind is dict else []) + [[layers.get(key) for key in keys]]:
            if set(given) <= set(names):
                return [given.get(name) for name in names]
        known = ", ".join(map(str, keys if arrangement.kind is dict else layers.values())) or "not named"
        raise Refusal(
            f"compile's {argument} names {', '.join(map(str, given))}, but the model's outputs are {known}",
            "Use the same names in both. Return a dictionary, or give each last layer a `name`.",
        )
    if isinstance(given, (list, tuple)) and len(given) == len(keys):
        return [given[flat.index(key)] for key in keys]
    if isinstance(given, (list, tuple)) and "metrics" not in argument:
        problem = f"compile's {argument} has {len(given)} entries, but the model has {len(keys)} outputs"
        raise Refusal(problem, "Give it one for each output.")
    return [given] * len(keys)


def _output_names(model: Any, count: int) -> List[str]:
    names = list(getattr(model, "output_names", None) or ())
    return names if len(names) == count else []

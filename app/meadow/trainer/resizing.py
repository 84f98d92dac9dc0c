"""`--from`: fits an earlier run's weights to a model with more classes, features or characters."""

from typing import Any, Callable, Dict, List, NamedTuple, Optional

import numpy as np

from meadow.trainer.errors import Refusal
from meadow.trainer.predictions import probabilities

Schema = Dict[str, Any]
SIZING = ("classes", "features", "characters")


class Conventions(NamedTuple):
    """How a framework names and lays out its tensors, and runs a model."""

    separator: str  # between the names of a layer and its tensor
    units_axis: int  # of a dense layer's kernel
    outputs: Callable[[Any, Any], List[Any]]  # runs a learner's model on a batch of arrays, and returns arrays
    are_close: Callable[[Any, Any, Any], bool]  # whether that learner's rounding explains how two outputs differ


def has_grown(earlier: Schema, schema: Schema) -> bool:
    return any(len(earlier.get(key) or ()) != len(schema.get(key) or ()) for key in SIZING)


def grow(before: Any, learner: Any, framework: Conventions) -> None:
    """Give `learner` the weights of `before`, resized. Raise Refusal unless the two then give the same outputs."""
    earlier, schema = before.definition["schema"], learner.definition["schema"]
    names = [entry["name"] for entry in learner.weights.manifest]
    learner.weights.set_all(resized(before.weights.all(), learner.weights.all(), names, earlier, schema, framework))
    old = [
        np.random.RandomState(0).randint(2, size=(8, *form["shape"])).astype("float32") for form in before.inputs.forms
    ]
    new = list(old)
    if len(schema.get("features") or ()) != len(earlier.get("features") or ()):
        rows = old[0].reshape(-1, len(earlier["features"]))
        new[0] = np.zeros((len(rows), len(schema["features"])), "float32")
        new[0][:, _feature_places(rows.shape[1], earlier, schema)] = rows
    if new[0].size != 8 * np.prod(learner.inputs.forms[0]["shape"]):  # the window or the text is longer too
        return
    new[0] = new[0].reshape(8, *learner.inputs.forms[0]["shape"])
    expected, again, found = (
        _answers(*pair, len(earlier["classes"]), framework) for pair in ((before, old), (before, old), (learner, new))
    )
    if any(
        framework.are_close(repeated, output, before) and not framework.are_close(grown, output, before)
        for output, repeated, grown in zip(expected, again, found)
    ):
        raise Refusal(
            "the earlier weights would give other answers in the model that the new classes or inputs need",
            "That happens where a layer mixes neighbouring inputs. Leave the new ones out, or train without --from.",
        )


def _answers(learner: Any, arrays: List[Any], classes: int, framework: Conventions) -> List[Any]:
    """Return each output, or for a classifier the probabilities among its first `classes`."""
    outputs = framework.outputs(learner, learner.inputs.arranged(arrays))
    if not classes or learner.encoder.outputs == "class":
        return outputs
    chances = probabilities(outputs[0], learner.encoder.logits)[..., :classes]
    return [chances / np.maximum(chances.sum(-1, keepdims=True), 1e-30)]


def resized(
    old: List[Any], fresh: List[Any], names: List[str], earlier: Schema, schema: Schema, framework: Conventions
) -> List[Any]:
    """Return every tensor in the size of the `fresh` one."""
    hint = "Train a new model, without --from."
    if len(old) != len(fresh):
        raise Refusal("build_model makes other layers for this data than for the earlier run's", hint)
    last_layer, tensors, has_new_features = names[-1].rpartition(framework.separator)[0], [], False
    for tensor, new, name in zip(old, fresh, names):
        for axis in [axis for axis in range(tensor.ndim) if tensor.shape[axis] != new.shape[axis]]:
            before, now, places = (
                tensor.shape[axis],
                new.shape[axis],
                _feature_places(tensor.shape[axis], earlier, schema),
            )
            is_classes = (
                axis == framework.units_axis % tensor.ndim
                and now == len(schema["classes"])
                and before in (1, len(earlier["classes"]))
            )
            is_features = places is not None and now * len(earlier["features"]) == before * len(schema["features"])
            if is_classes and (name.rpartition(framework.separator)[0] == last_layer or not is_features):
                tensor = np.moveaxis(_with_new_classes(np.moveaxis(tensor, axis, -1), now), -1, axis)
            elif is_features:
                tensor, has_new_features = _spread(tensor, new, axis, places), True
            elif now - before == len(schema.get("characters") or ()) - len(earlier.get("characters") or ()):
                tensor = _spread(tensor, new, axis, np.arange(before))
            else:
                raise Refusal(f"{name} grows from {before} to {now}, which is not by the new classes or inputs", hint)
        tensors.append(tensor)
    old_features = earlier.get("features") or []
    if not has_new_features and old_features != (schema.get("features") or [])[: len(old_features)]:
        raise Refusal("the data has new categories, and none of the model's layers takes its size from them", hint)
    return tensors


def _feature_places(size: int, earlier: Schema, schema: Schema) -> Optional[Any]:
    """Return where each old feature goes, along an axis that holds one row of features or a flattened window."""
    before, now = earlier.get("features") or [], schema.get("features") or []
    if len(before) == len(now) or size % len(before):
        return None
    place_of = {feature: place for place, feature in enumerate(now)}
    return (np.arange(size // len(before))[:, None] * len(now) + [place_of[each] for each in before]).ravel()


def _spread(tensor: Any, fresh: Any, axis: int, places: Any) -> Any:
    """Grow `tensor` along `axis`, with its old entries at `places`.

    A new input gets weights of zero. In a vector, such as a normalisation's, it gets the `fresh` initial value.
    """
    shape = [*tensor.shape[:axis], fresh.shape[axis], *tensor.shape[axis + 1 :]]
    grown = fresh.copy() if tensor.ndim == 1 else np.zeros(shape, tensor.dtype)
    np.moveaxis(grown, axis, 0)[places] = np.moveaxis(tensor, axis, 0)
    return grown


def _with_new_classes(tensor: Any, classes: int) -> Any:
    """Add a unit for each new class, with the others' mean weights and lowest bias, so that it wins no example yet."""
    if tensor.shape[-1] == 1:  # one logit stood for two classes
        tensor = np.concatenate([-tensor / 2, tensor / 2], -1)
    unit = tensor.min(keepdims=True) if tensor.ndim == 1 else tensor.mean(-1, keepdims=True)
    return np.concatenate([tensor, np.repeat(unit, classes - tensor.shape[-1], -1)], -1)

"""Finds each target's output among what a module returns, and builds the encoder that suits them."""

from typing import Any, Dict, List, Sequence

import numpy as np
import torch

from meadow.trainer.arrangements import Spelling, matched, require_a_unit_each
from meadow.trainer.batches import ONE_OUTPUT, Arrangement, Encoder
from meadow.trainer.errors import Refusal
from meadow.trainer.inputs import Inputs
from meadow.trainer.pytorch.layout import map_tensors
from meadow.trainer.pytorch.targets import Target, check_output, is_normalised, is_scrambled, read_target
from meadow.trainer.pytorch.trial import Trial, last_operation
from meadow.trainer.several_targets import target_schemas

PYTORCH = Spelling("return {{{}}}", "nn.Linear(..., {})", "nn.Linear(..., {})")
PREDICTIONS = ("logits", "out", "output", "prediction", "reconstruction")  # as libraries name them


class Prediction(Arrangement):
    """The output that predicts the only target, in a dictionary or tuple. The target itself stays a plain tensor."""

    def unpack(self, outputs: Any) -> List[Any]:
        return [outputs[self.keys[0]] if isinstance(outputs, (dict, list, tuple)) else outputs]

    def pack(self, ordered: Sequence[Any]) -> Any:
        return ordered[0]


class InOrder(Arrangement):
    """A tuple of outputs for a Dataset's dictionary of targets, which stays a dictionary."""

    def unpack(self, outputs: Any) -> List[Any]:
        return super().unpack(outputs) if isinstance(outputs, dict) else list(outputs)


class Output:
    """An output on the trial batch."""

    def __init__(self, own: Any, in_training: Any, moved: Any) -> None:
        """`moved` is the result of Meadow's layout for a tensor of this shape that counts from 0."""
        self.own, self.in_training, self.shape = own, in_training, tuple(moved.shape[1:])
        self.is_moved = moved.shape != own.shape or not torch.equal(moved, _counting(own))

    def target(self, schema: Dict[str, Any]) -> Target:
        axis = 1 if self.is_moved or self.own.dim() > 3 else -1
        return read_target(schema, self.own, self.in_training, axis)

    def check(self, target: Target) -> None:
        """Raise Refusal unless each of the output's values meets the target's value for the same place."""
        check_output(target)
        if target.form == "index":
            is_misread = target.axis == 1 and not self.is_moved
        else:
            is_misread = is_scrambled(self.shape, target.schema["output_shape"])
        if is_misread:
            raise Refusal(
                f"the model's output has the shape {target.shape}, whose axes are not in the order of its target's",
                "Return an image as (channels, height, width), and a sequence as (steps, channels).",
            )

    def encoder(self, target: Target, inputs: Inputs, arrangement: Arrangement = ONE_OUTPUT) -> Encoder:
        has_classes_last = target.axis == -1 or self.is_moved
        return TorchEncoder(target, inputs, self.shape, arrangement, target.form != "one_hot" or has_classes_last)


class TorchEncoder(Encoder):
    """Gives class indices as int64, also where there is one for each pixel or step."""

    def __init__(
        self, target: Target, inputs: Inputs, shape: Any, arrangement: Arrangement, is_readable: bool = True
    ) -> None:
        """Unless the output `is_readable`, with its classes last, Meadow's reports treat it as quantities."""
        schema, form = target.schema, target.form
        labels = ("index" if form == "index" else "column") if schema["classes"] else "values"
        labels = "input" if schema.get("anomalies") else labels
        super().__init__(schema, inputs, labels, shape, target.logits, form if is_readable else "values", arrangement)
        self.ignored = target.ignored
        self._places = target.places if form == "index" else None
        choice = {"classes": int(target.units), "ignored": int(target.ignored)}
        self.found = {"place_choice": choice if self._places and is_readable else None}

    def _values(self, stored: Any) -> Any:
        values = super()._values(stored)
        return values if self._places is None else values.reshape(len(values), *self._places).astype("int64")

    def _from_indices(self, indices: Any) -> Any:
        return indices.astype("int64") if self.labels == "index" else super()._from_indices(indices)


def forms_of(schema: Dict[str, Any]) -> List[Dict[str, Any]]:
    """Return a schema for each target. If it came from a Dataset, `stored_form` has its type and shape there."""
    forms = target_schemas(schema) if schema.get("targets") else [schema]
    stored = (schema.get("from_dataset") or {}).get("targets") or [None] * len(forms)
    return [dict(form, stored_form=each) for form, each in zip(forms, stored)]


def stored_arrangement(schema: Dict[str, Any]) -> Arrangement:
    """Return how the data holds its targets. A Dataset's tuple has got the names output_0, output_1 and so on."""
    names = [target["name"] for target in schema.get("targets") or ()]
    if schema.get("from_dataset") and names and names == [f"output_{at}" for at in range(len(names))]:
        return Arrangement(tuple, range(len(names)))
    return Arrangement(dict, names) if names else ONE_OUTPUT


def has_classes_first(output: Any, takes_indices: bool) -> bool:
    """Whether an output with as many steps as classes is (classes, steps), as PyTorch's losses for indices take it."""
    if is_normalised(output, 1) != is_normalised(output, 2):
        return is_normalised(output, 1)
    is_transposed = output.stride(1) < output.stride(2)
    return bool(takes_indices or ("Conv" in last_operation(output)) != is_transposed)


def arrangement_of(outputs: Any, schema: Dict[str, Any], has_own_loss: bool) -> Arrangement:
    """Return which of the module's `outputs` is for which target. Raise Refusal if they do not match."""
    names = [target["name"] for target in schema.get("targets") or ()]
    arrangement = ONE_OUTPUT
    if isinstance(outputs, (dict, list, tuple)) and len(outputs):
        is_named = isinstance(outputs, dict)
        keys = list(outputs) if is_named else list(range(len(outputs)))
        given = list(map(str, keys)) if is_named else list(getattr(outputs, "_fields", ()))
        arrangement = Arrangement(dict if is_named else list if isinstance(outputs, list) else tuple, keys)
        if names and len(keys) > 1:
            arrangement = matched(arrangement, given, names, PYTORCH)
            if schema.get("from_dataset") and not given and stored_arrangement(schema).kind is dict:
                arrangement = InOrder(dict, names)
        else:
            arrangement = Prediction(arrangement.kind, [keys[_prediction(outputs, keys, given, has_own_loss)]])
    for output in arrangement.unpack(outputs):
        if not (torch.is_tensor(output) and output.is_floating_point()):
            kind = f"a tensor of {output.dtype}" if torch.is_tensor(output) else type(output).__name__
            hint = "Return a tensor of floats, such as logits. For several targets, return a dictionary of them."
            raise Refusal(f"the model returns {kind}", hint)
    if names and len(arrangement.keys) < 2:
        require_a_unit_each(arrangement.unpack(outputs)[0], schema["targets"], PYTORCH)
    return arrangement


def _prediction(outputs: Any, keys: List[Any], given: List[str], has_own_loss: bool) -> int:
    named = [given.index(name) for name in PREDICTIONS if name in given]
    tensors = [key for key in keys if outputs[key] is not None]
    if not (named or has_own_loss or len(tensors) < 2):
        raise Refusal(
            "the model has several outputs, but the data has one target",
            "Return only the prediction. Or put it first, and define build_loss, which gets them all.",
        )
    return named[0] if named else keys.index(tensors[0]) if tensors else 0


def outputs_of(trial: Trial, outputs: Any, arrangement: Arrangement) -> List[Output]:
    """Return the outputs that stand for targets. `outputs` is all that the module returns in eval mode."""
    own = arrangement.unpack(outputs)
    for output in own:
        if tuple(output.shape[:1]) != (trial.count,):
            raise Refusal(
                f"the model's output for {trial.count} examples has the shape {tuple(output.shape)}",
                "Keep the batch as its first axis: flatten with x.flatten(1), and give an RNN batch_first=True.",
            )
    try:
        in_training = [each if torch.is_tensor(each) else each[0] for each in arrangement.unpack(trial.outputs(True))]
    except Exception:  # such a model may need its targets in train mode. If not, the real step will say why
        in_training = own
    in_training = [each if each.shape == usual.shape else usual for each, usual in zip(in_training, own)]
    moved = [trial.network.layout.outputs_from_model(_counting(each)) for each in own]
    return [Output(*each) for each in zip(own, in_training, moved)]


def stand_in(form: Dict[str, Any], trial: Trial) -> Output:
    """Return an output that suits the target, for a module whose own outputs only the user's steps can read."""
    layout, shape = trial.network.layout, [max(2, len(form["classes"]))] if form["classes"] else form["output_shape"]
    own = layout.targets_to_model(torch.zeros(trial.count, *shape))
    return Output(own, own, layout.outputs_from_model(map_tensors(_counting, own)))


def _counting(like: Any) -> Any:
    return torch.arange(int(np.prod(like.shape))).reshape(like.shape)

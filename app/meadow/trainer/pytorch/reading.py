"""Relates a module's outputs on a trial batch to the data's targets."""

from contextlib import contextmanager
from typing import Any, Callable, Dict, Iterator, List, Optional, Sequence, Tuple

import torch

from meadow.trainer.batches import ONE_OUTPUT, Encoder
from meadow.trainer.errors import Refusal
from meadow.trainer.inputs import Inputs
from meadow.trainer.pytorch.outputs import (
    Output,
    arrangement_of,
    forms_of,
    has_classes_first,
    outputs_of,
    stand_in,
    stored_arrangement,
)
from meadow.trainer.pytorch.own_functions import Fitter
from meadow.trainer.pytorch.targets import Target
from meadow.trainer.pytorch.trial import Trial, last_operation
from meadow.trainer.several_targets import TargetsEncoder


class Reading:
    def __init__(self, trial: Trial, schema: Dict[str, Any], has_own_loss: bool, is_blind: bool = False) -> None:
        """Run the module. One that `is_blind` is not run, since only the user's steps can call it."""
        self.trial, self._schema, forms = trial, schema, forms_of(schema)
        if is_blind:
            self.arrangement = stored_arrangement(schema)
            self.found = [stand_in(form, trial) for form in forms]
            self.outputs = self.arrangement.pack([each.own for each in self.found])
        else:
            self.outputs = trial.outputs()
            self.arrangement = arrangement_of(self.outputs, schema, has_own_loss)
            for output, form in zip(self.arrangement.unpack(self.outputs), forms):
                if (
                    not form["classes"]
                    and list(output.shape[1:]) == 2 * list(form["output_shape"])
                    and output.dim() == 3
                ):
                    is_first = has_classes_first(output, bool(schema.get("loss_takes_indices")))
                    trial.network.layout.prefers_classes_first = is_first
            self.found = outputs_of(trial, self.outputs, self.arrangement)
        self.has_columns = len(self.found) < len(forms)  # one output has a unit for each target
        if self.has_columns:
            self.found, forms = _columns(self.found[0]), [dict(form, target_values=[]) for form in forms]
        self.targets = []  # as the data and the outputs suggest
        for output, form in zip(self.found, forms):
            with naming(form):
                self.targets.append(output.target(form))

    def release(self) -> None:
        """Free the trial's activations, which the outputs' operations hold."""
        self.outputs, self.found = None, []

    def by_target(self, value: Any) -> List[Any]:
        """Return the module's outputs, or a batch's targets, as a list with a tensor for each target."""
        ordered = self.arrangement.unpack(value)
        if isinstance(ordered[0], tuple):  # in training, GoogLeNet and its like add auxiliary outputs
            ordered = [ordered[0][0]]
        return list(ordered[0].split(1, 1)) if self.has_columns else ordered

    def of_target(self, loss: Any, at: int) -> Callable[[Any, Any, bool], Tuple[Any, Any]]:
        """Return a function of all the outputs and targets that gives one target's mean loss, and its weight."""

        def mean(outputs: Any, targets: Any, training: bool) -> Tuple[Any, Any]:
            y = self.by_target(targets)[at]
            return mean_of(loss, loss(self.by_target(outputs)[at], y, training), y, len(y))

        return mean

    def fitter(self, targets: Sequence[Target], at: Optional[int] = None) -> Fitter:
        """Return the fitter for a function of the target at this place, or else of all the targets."""
        if at is not None:
            return Fitter([targets[at]], ONE_OUTPUT, self.trial.count, self.trial.device)
        if self.has_columns:
            schema = dict(targets[0].schema, stored_form=None)
            targets = [targets[0]._replace(schema=schema, shape=(len(targets),))]
        return Fitter(targets, self.arrangement, self.trial.count, self.trial.device)

    def encoder(self, targets: Sequence[Target], inputs: Inputs) -> Encoder:
        """Return the encoder of these targets. Raise Refusal if an output does not fit its own."""
        for output, target in zip(self.found, targets):
            with naming(target.schema):
                output.check(target)
        if not self._schema.get("targets"):
            return self.found[0].encoder(targets[0], inputs, self.arrangement)
        parts = [output.encoder(target, inputs) for output, target in zip(self.found, targets)]
        return TargetsEncoder(self._schema, inputs, parts, self.arrangement)


def mean_of(loss: Any, value: Any, y: Any, count: int) -> Tuple[Any, Any]:
    """Return a loss's `value` as a mean over examples, and the number of examples that it stands for."""
    if loss.is_sum:
        return value / count, count
    share = loss.share(y)
    return value, count if share is None else share


@contextmanager
def naming(form: Dict[str, Any]) -> Iterator[None]:
    """Say in a refusal which of several targets it is about."""
    try:
        yield
    except Refusal as refusal:
        if "name" not in form or str(refusal).startswith("training."):
            raise
        raise Refusal(f"for the target {form['name']!r}, {refusal}", refusal.hint) from None


def _columns(output: Output) -> List[Output]:
    if last_operation(output.own) in ("Softmax", "LogSoftmax"):
        hint = "Each target has a unit of its own. Remove the softmax."
        raise Refusal("the model ends in a softmax, so its targets would always add up to 1", hint)
    places, moved = range(output.own.shape[1]), torch.arange(len(output.own))[:, None]
    with torch.enable_grad():
        return [Output(output.own[:, at : at + 1], output.in_training[:, at : at + 1], moved) for at in places]

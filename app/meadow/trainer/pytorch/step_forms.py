"""Tries the user's steps on a made-up batch, to find the form of targets that each takes."""

from contextlib import suppress
from typing import Any, Callable, Dict, List

import torch

from meadow.trainer.errors import Refusal
from meadow.trainer.pytorch.cross_entropies import cross_entropy_in
from meadow.trainer.pytorch.layout import map_tensors
from meadow.trainer.pytorch.optimizers import Optimizers
from meadow.trainer.pytorch.own_functions import Fitter, TargetForms
from meadow.trainer.pytorch.own_loss import as_read_by
from meadow.trainer.pytorch.reading import Reading
from meadow.trainer.pytorch.targets import Target
from meadow.trainer.pytorch.trial import Trial


def step_forms(trial: Trial, fitter: Fitter, definition: Dict[str, Any], task: Any) -> Dict[str, TargetForms]:
    """Return a converter of the targets for each function that needs one."""
    forms = {"augment": fitter.likeliest()} if definition["schema"].get("from_dataset") else {}
    for name in ("train_step", "test_step"):
        if getattr(task, name):
            forms[name] = _form_for(_trial_step(name, trial, definition, task), name, fitter)
    return forms


def with_ignored_labels(reading: Reading, definition: Dict[str, Any], task: Any) -> List[Target]:
    """Return the targets, each with the label that train_step's cross-entropy ignores, such as that of padding."""
    targets = list(reading.targets)
    if reading.has_columns or not any(each.form == "index" for each in targets):
        return targets
    fitter, step = reading.fitter(targets), _trial_step("train_step", reading.trial, definition, task)
    convert = _form_for(step, "train_step", fitter)
    for at, y in enumerate(fitter.arrangement.unpack(fitter.y)):
        with suppress(Exception):  # the real step will say why
            entropy = cross_entropy_in(lambda given: step(convert(given)), fitter.y, y)
            targets[at] = targets[at]._replace(ignored=entropy.ignored) if entropy else targets[at]
    return targets


def as_train_step_reads(target: Target, trial: Trial, fitter: Fitter, definition: Dict[str, Any], task: Any) -> Target:
    """Return the only target as train_step's loss reads it, which shows when the module is made to give set outputs."""
    if target.form != "binary" or not target.logits:
        return target
    step = _trial_step("train_step", trial, definition, task)
    y = _form_for(step, "train_step", fitter)(fitter.y)

    def loss_with(values: Any) -> float:
        with trial.network.module.register_forward_hook(lambda _, given, output: output * 0 + values):
            result = step(y)
        return float(torch.as_tensor(result["loss"] if isinstance(result, dict) else result).detach())

    try:
        return as_read_by(loss_with, target, fitter.y) or target
    except Refusal:
        raise
    except Exception:  # the step gives no loss, or calls the module on other batches
        return target


def _trial_step(name: str, trial: Trial, definition: Dict[str, Any], task: Any) -> Callable[[Any], Any]:
    """Return a function that runs the step on the trial's inputs and the given targets, and changes no weight."""
    module, inputs, options = trial.network.module, trial.network.layout.inputs_to_model(trial.x), {}
    weights = [(each, each.detach().clone()) for each in module.parameters() if name == "train_step"]
    if name == "train_step" and task.steps_itself:
        optimizers = Optimizers(module, definition, task)
        optimizers.start_round(0, None)
        options["optimizer"] = optimizers.current if optimizers.current[1:] else optimizers.current[0]

    def step(targets: Any) -> Any:
        try:
            with trial.undisturbed(name == "train_step"):
                return getattr(task, name)(module, map_tensors(torch.clone, inputs), targets, **options)
        finally:
            for each, values in weights:
                each.grad = None
                each.data.copy_(values)

    return step


def _form_for(step: Callable[[Any], Any], name: str, fitter: Fitter) -> TargetForms:
    try:
        return fitter.fit(step, name)
    except Refusal:
        raise
    except Exception:  # the real step will say why
        return fitter.likeliest()

"""Tries the user's steps on a made-up batch, to find the form of targets that each takes."""

from typing import Any, Dict

import torch

from meadow.trainer.errors import Refusal
from meadow.trainer.pytorch.layout import map_tensors
from meadow.trainer.pytorch.optimizers import Optimizers
from meadow.trainer.pytorch.own_functions import Fitter, TargetForms
from meadow.trainer.pytorch.trial import Trial


def step_forms(trial: Trial, fitter: Fitter, definition: Dict[str, Any], task: Any) -> Dict[str, TargetForms]:
    """Return a converter of the targets for each function that needs one. The module is left as it was."""
    forms = {"augment": fitter.likeliest()} if definition["schema"].get("from_dataset") else {}
    if task.test_step:
        forms["test_step"] = _form_for("test_step", task, trial, fitter)
    if task.train_step:
        module, options = trial.network.module, {}
        weights = [(each, each.detach().clone()) for each in module.parameters()]
        if task.steps_itself:
            optimizers = Optimizers(module, definition, task)
            optimizers.start_round(0, None)
            options["optimizer"] = optimizers.current if optimizers.current[1:] else optimizers.current[0]
        try:
            forms["train_step"] = _form_for("train_step", task, trial, fitter, **options)
        finally:
            for each, values in weights:
                each.grad = None
                each.data.copy_(values)
    return forms


def _form_for(name: str, task: Any, trial: Trial, fitter: Fitter, **options: Any) -> TargetForms:
    inputs = trial.network.layout.inputs_to_model(trial.x)

    def call(targets: Any) -> None:
        with trial.undisturbed(name == "train_step"):
            getattr(task, name)(trial.network.module, map_tensors(torch.clone, inputs), targets, **options)

    try:
        return fitter.fit(call, name)
    except Refusal:
        raise
    except Exception:  # the real step will say why
        return fitter.likeliest()

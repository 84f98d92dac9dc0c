"""Tries the user's code on the server, so that a mistake is reported before round 1."""

from typing import Any, List

import torch

from meadow.trainer.batches import Encoder
from meadow.trainer.errors import Refusal, summary
from meadow.trainer.inputs import Inputs
from meadow.trainer.pytorch.building import build_network
from meadow.trainer.pytorch.network import Network
from meadow.trainer.pytorch.objective import Objective
from meadow.trainer.pytorch.optimizers import Optimizers
from meadow.trainer.pytorch.probing import outputs_of
from meadow.trainer.pytorch.saving import read_back
from meadow.trainer.pytorch.steps import Steps
from meadow.trainer.pytorch.task import Task
from meadow.trainer.pytorch.weights import Weights
from meadow.trainer.rounding import are_within_rounding
from meadow.trainer.scaling_probe import probe_batch

TRIAL_STEPS = 2  # a moving average of the weights first changes in the second
TRIAL_MU = 0.01


def require_same_when_rebuilt(network: Network, task: Task, inputs: Inputs) -> None:
    """Build the module as a device does, give it the state dictionary, and compare the outputs."""
    task = task.as_on_another_machine()
    task.layout = network.layout  # with the order of axes that the objective found
    state, rebuilt = read_back(network.module), build_network(task, inputs, str(network.device), fetches=False)
    try:
        outputs_of(rebuilt, inputs.filled())  # a module may make tensors in its first call
        rebuilt.module.load_state_dict(state)
    except RuntimeError as error:
        hint = "Make build_model build the same layers each time, and keep the shape of each buffer fixed."
        raise Refusal(f"a second model does not take the first one's weights: {summary(error)}", hint) from None
    first, again, second = (_seeded_outputs(each, inputs) for each in (network, network, rebuilt))
    if _are_close(first, again) and not _are_close(first, second):
        raise Refusal(
            "a second model with the same weights gives other outputs, so the devices' models would differ",
            "Keep counters, and random or pretrained tensors, in register_buffer without persistent=False. "
            "Keep layers in the model, and in an nn.ModuleList, not in a list.",
        )


def take_trial_steps(
    steps: Steps, weights: Weights, encoder: Encoder, inputs: Inputs, alters_gradients: bool
) -> List[str]:
    """Train and test on made-up examples, restore the weights, and return any notes.

    A tensor that seemed frozen and changes in these steps, such as a teacher's moving average, becomes a statistic.
    """
    before, flat = weights.all(), weights.flat()
    weights.watch_frozen()
    try:
        steps.start_round(0, None, TRIAL_MU * alters_gradients)
        steps.train([(probe_batch(inputs), encoder.blank_batch()[1]) for _ in range(TRIAL_STEPS)], is_full=False)
        changed = weights.changed_frozen()
        is_idle = weights.flat() == flat and steps.task.steps_itself
    finally:
        steps.end_round()
    weights.set_all(before)
    steps.evaluate([encoder.blank_batch()])
    weights.treat_as_statistics(changed)
    notes = [f"Training changes {_listed(changed)} without a gradient, so the server averages that too"] * bool(changed)
    if is_idle:
        notes.append("Warning: train_step takes the optimizer, so it must call backward and step. It changed no weight")
    return notes


def notes_on(network: Network, task: Task, objective: Objective, optimizers: Optimizers) -> List[str]:
    """Return what the user should know about how the model will be trained."""
    notes = task.unused(network.module)
    if task.build_optimizer and not optimizers.is_own:
        notes.append("training.optimizer is set, so build_optimizer is not used")
    if notes or optimizers.schedulers():
        loss = "train_step's" if task.train_step else "build_loss's" if task.build_loss else objective.loss_name
        notes.append(f"The loss is {loss}, and the optimizer is {optimizers.describe()}")
    if task.train_step and not task.test_step and not task.build_loss and objective.has_loss:
        notes.append(f"There is no test_step, so test results come from a plain forward pass and {objective.loss_name}")
    if network.passing == "in order":
        notes.append(f"forward gets the inputs in this order: {', '.join(network.layout.names)}")
    if network.kept_in_eval:
        modules = dict(network.module.named_modules())
        parts = [f"{name} ({type(modules[name]).__name__})" for name in network.kept_in_eval]
        notes.append(f"These parts stay in eval mode, as build_model left them: {_listed(parts)}")
    if network.dtype == torch.float64:
        notes.append("The model computes in float64, and its weights are rounded to float32 in each round")
    elif network.dtype != torch.float32:
        notes.append(
            f"Warning: the weights are {network.dtype}, in which small steps are lost and Adam can give NaN. "
            "Keep them in float32, and use torch.autocast in forward"
        )
    return notes


def _seeded_outputs(network: Network, inputs: Inputs) -> List[Any]:
    torch.manual_seed(0)
    return outputs_of(network, probe_batch(inputs)) or []


def _are_close(first: List[Any], second: List[Any]) -> bool:
    return len(first) == len(second) and all(are_within_rounding(a, b, False) for a, b in zip(first, second))


def _listed(names: List[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")

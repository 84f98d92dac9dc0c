"""Refuses the modules and the user's functions under which DP-SGD's guarantee would not hold, or nothing is learnt."""

from typing import Any, List

import torch

from meadow.trainer.errors import Refusal
from meadow.trainer.pytorch.network import Network, is_batch_norm
from meadow.trainer.pytorch.optimizers import Optimizers
from meadow.trainer.pytorch.private.probe import Probe, are_close, is_useful
from meadow.trainer.pytorch.private.snapshot import Holder, Snapshot
from meadow.trainer.pytorch.task import Task

OR_REMOVE = "Or remove training.privacy."


def require_private_task(task: Task, network: Network) -> None:
    if task.steps_itself:
        raise Refusal(
            f"{task.place('train_step')}: train_step takes the optimizer, so it would step without clipping or noise",
            f"Return the loss, and leave out `optimizer`. {OR_REMOVE}",
        )
    if network.layout.varying_targets:
        raise Refusal(
            "the Dataset's targets vary in length, so the model cannot be checked for privacy on made-up examples",
            f"Pad the targets to one shape. {OR_REMOVE}",
        )


def require_private_layers(network: Network) -> None:
    network.train()
    for name, module in network.module.named_modules():
        layer = f"{name or 'the model'} ({getattr(module, 'original_name', type(module).__name__)})"
        if is_batch_norm(module) and (module.training or module.running_mean is None):
            raise Refusal(
                f"{layer} is batch normalisation that trains, which mixes examples and voids training.privacy",
                "Use nn.GroupNorm or nn.LayerNorm. To freeze a pretrained one, call its .eval() in build_model, "
                "and leave the model itself in train mode.",
            )
        if isinstance(module, (torch.nn.Embedding, torch.nn.EmbeddingBag)) and module.max_norm is not None:
            problem = f"{layer} rescales the rows that an example uses, without noise, which voids training.privacy"
            raise Refusal(problem, "Remove its max_norm.")


def require_private_optimizer(optimizers: Optimizers, model: Any) -> None:
    before = _count_hooks(model)
    optimizers.start_round(0, None)
    built = optimizers.current
    optimizers.end_round()
    if any(isinstance(each, torch.optim.SparseAdam) for each in built):
        raise Refusal("SparseAdam needs sparse gradients, and privacy adds noise to every weight", "Use SGD or Adam.")
    if _count_hooks(model) > before:
        problem = (
            "the optimizer puts hooks on the model, so it sees examples without noise, which voids training.privacy"
        )
        raise Refusal(problem, "Use an optimizer that reads only the gradients, such as SGD or Adam.")


def require_no_state(probe: Probe, holders: List[Holder]) -> None:
    """Raise Refusal if a pass changes a weight, or leaves behind anything that a later pass reads or adds to."""
    start = Snapshot(holders)
    first = probe.gradient(0)
    for changed in start.changed("parameter", "buffer"):
        raise Refusal(
            f"the forward pass changes {changed} without noise, which voids training.privacy",
            "Leave every change to the optimizer. For running statistics, set track_running_stats=False.",
        )
    del start
    once = Snapshot(holders)
    again = probe.gradient(0)
    growing = once.changed("parameter", "buffer", "attribute", "variable")
    probe.gradient(1)
    suspects = growing or once.changed("attribute", "variable")
    if growing or not (are_close(first, again) and are_close(first, probe.gradient(0))):
        raise Refusal(
            f"{suspects[0] if suspects else 'the model, its loss or augment'} carries state from one example to the "
            "next, which voids training.privacy",
            "Start each forward pass afresh, with no counter or kept hidden state. "
            "Draw random numbers from torch, random or np.random, and not from a generator of your own.",
        )


def require_lone_gradient(probe: Probe) -> None:
    if not any(is_useful(probe.gradient(at)) for at in (0, 1)) and is_useful(probe.gradient_of_batch()):
        raise Refusal(
            "one example alone gives no gradient, as under a loss on pairs, and privacy takes one example at a time",
            f"Use a loss of single examples, or make each pair one example. {OR_REMOVE}",
        )


def _count_hooks(model: Any) -> int:
    kinds = ("_forward_pre_hooks", "_forward_hooks", "_backward_hooks")
    return sum(len(getattr(module, kind, ())) for module in model.modules() for kind in kinds)

"""Refuses what a module does beside the calls that lead to its outputs, since a light model holds only those calls.

The proof cannot be relied on for these. A limit on weights or gradients may do nothing until training is under way.
"""

from typing import Any

import torch

from meadow.trainer.numpy.description import not_light
from meadow.trainer.pytorch.front.arguments import Ref
from meadow.trainer.pytorch.front.graph import Graph
from meadow.trainer.pytorch.front.trial_steps import SMALL, TrialSteps

GRADIENT_HOOKS = ("_backward_hooks", "_backward_pre_hooks", "_post_accumulate_grad_hooks")  # of modules and tensors
CLIP_INSTEAD = "Remove it. To clip gradients, give training.optimizer a clipvalue or a clipnorm."
PAST_ANY_LIMIT = 1e4


def require_no_gradient_hooks(model: Any) -> None:
    for name, each in (*model.named_modules(), *model.named_parameters()):
        if any(getattr(each, kind, None) for kind in GRADIENT_HOOKS):
            problem = f"{name or 'it'} has a hook on its gradient, and they run none of your code"
            raise not_light(problem, CLIP_INSTEAD)


def require_no_limit_on_weights(learner: Any) -> None:
    """Raise Refusal if forward changes a weight that trains, as a max-norm constraint does."""
    trial, random = TrialSteps(learner), torch.Generator().manual_seed(0)
    trained = {name: each for name, each in learner.model.named_parameters() if each.requires_grad}
    large = {name: PAST_ANY_LIMIT * torch.randn(each.shape, generator=random) for name, each in trained.items()}
    with trial.undone():
        for name, each in trained.items():
            each.data.copy_(large[name])
        learner.network.train()(learner.network.tensors(trial.examples(SMALL)))
        changed = [name for name, each in trained.items() if not torch.equal(each.detach().cpu(), large[name])]
    if changed:
        problem = f"forward changes {changed[0]}, and they run none of your code"
        raise not_light(problem, "Remove that step. To keep weights small, give the optimizer a weight_decay.")


def require_no_effects(graph: Graph, outputs: list[Ref]) -> None:
    """Raise Refusal if a call that the `outputs` do not need still changes them, or their gradients."""
    needed = set(graph.needed_for(outputs))
    used = {_owner(graph, ref) for ref in (*outputs, *(ref for at in needed for ref in graph.calls[at].refs))}
    for number, call in graph.calls.items():
        if call.short_name == "register_hook":
            raise not_light("forward puts a hook on a gradient, and they run none of your code", CLIP_INSTEAD)
        if number not in needed and call.written is not None and _owner(graph, call.refs[call.written]) in used:
            problem = f"{call.short_name} changes a part of a tensor in place"
            raise not_light(problem, "Compute a new tensor, and join the parts with torch.cat.")


def _owner(graph: Graph, ref: Ref) -> Ref:
    """Return the first tensor that had this one's memory."""
    while (source := graph.output(ref).source) is not None:
        ref = graph.calls[ref.call].refs[source]
    return ref

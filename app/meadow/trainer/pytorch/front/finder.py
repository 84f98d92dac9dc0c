"""Finds a module's frozen front by watching its real steps on made-up examples."""

import math
from typing import TYPE_CHECKING, Any, Dict, List, Optional, Set

import numpy as np
import torch

from meadow.trainer.front.base import NotCacheable, are_close, is_worth_caching, treats_examples_apart
from meadow.trainer.pytorch.front.arguments import Ref, Weight, mapped
from meadow.trainer.pytorch.front.blockers import sort_calls
from meadow.trainer.pytorch.front.cached import CachedFront
from meadow.trainer.pytorch.front.graph import Graph, Unsupported
from meadow.trainer.pytorch.front.recording import Recorder, Recording, is_compiled, random_state
from meadow.trainer.pytorch.front.replay import Replay
from meadow.trainer.pytorch.front.trial_steps import LARGE, SMALL, TrialSteps
from meadow.trainer.pytorch.network import as_array

if TYPE_CHECKING:
    from meadow.trainer.pytorch.learner import Learner

LEAST_PER_VALUE = 200  # multiplications. A first convolution has fewer, and its outputs are larger than the image
NO_HARM = "The results are the same without the cache."


def find_front(learner: "Learner") -> Optional[CachedFront]:
    """Return the front, or None if none is worth caching. Raise NotCacheable if one would be, and cannot be."""
    frozen = {each["name"] for each in learner.weights.manifest if each["kind"] == "frozen"}
    if not (frozen or learner.task.folder):
        return None
    if learner.network.layout.varying_targets:
        raise NotCacheable("Meadow cannot make up targets that vary, to try the model on", NO_HARM)
    if "+" in learner.computed_on:
        raise NotCacheable("several GPUs share each batch", "To use the cache, give the device one GPU.")
    trial, trained = TrialSteps(learner), set()
    learner.weights.watch_frozen()
    with trial.undone():
        trial.train(trial.examples(SMALL), watch=lambda name, _: trained.add(name))
    if not any(each.dim() > 1 and name not in trained for name, each in learner.model.named_parameters()):
        return None
    if learner.task.augment:
        raise NotCacheable("augment changes their inputs in each batch", "To use the cache, remove augment.")
    if is_compiled(learner.model):
        hint = "To use the cache, build the module without torch.jit and torch.compile."
        raise NotCacheable("Meadow cannot follow TorchScript or compiled code", hint)
    try:
        return _record_and_prove(learner, trial, trained, frozen)
    except Unsupported as error:
        raise NotCacheable(str(error), NO_HARM) from None


def _record_and_prove(
    learner: "Learner", trial: TrialSteps, trained: Set[str], frozen: Set[str]
) -> Optional[CachedFront]:
    recorder = Recorder(learner.model, trained)
    with trial.undone():
        before = _unfrozen(learner, frozen | trained)
        small = Recording(recorder, trial.inputs(SMALL), len(SMALL))
        trial.train(small, seed=1)
        large = Recording(recorder, trial.inputs(LARGE), len(LARGE), LARGE.index(SMALL[0]))
        trial.train(large, seed=2)
        tested = Recording(recorder, trial.inputs(SMALL), len(SMALL))
        trial.evaluate(tested)
        after = _unfrozen(learner, frozen | trained)
    changing = {name for name in before if name not in after or not torch.equal(before[name], after[name])}
    graph, blocked = sort_calls(small, large, tested, changing)
    graph = _with_copies(graph, frozen, before)
    costly = [number for number in blocked if small.calls[number].cost]
    lost = sum(small.calls[number].cost for number in costly)
    if 2 * lost > sum(call.cost for call in graph.calls.values()):
        if is_worth_caching(lost, 0):
            raise blocked[costly[0]]
        return None
    cut = _worth_caching(graph, _taken_from(graph, trial))
    if not cut:
        return None
    front = CachedFront(learner.network, graph, cut)
    _prove(front, trial)
    return front


def _unfrozen(learner: "Learner", others: Set[str]) -> Dict[str, Any]:
    named = [*learner.model.named_parameters(), *learner.model.named_buffers()]
    return {name: each.detach().clone() for name, each in named if name not in others and each.layout == torch.strided}


def _with_copies(graph: Graph, frozen: Set[str], copies: Dict[str, Any]) -> Graph:
    """Make the front keep the present values of each weight that the server may change, as one under `no_grad`."""

    def kept(leaf: Any) -> Any:
        is_free = isinstance(leaf, Weight) and leaf.name not in frozen
        return Weight(leaf.name, copies[leaf.name], is_copy=True) if is_free else leaf

    return Graph({at: call._replace(arguments=mapped(kept, call.arguments)) for at, call in graph.calls.items()})


def _taken_from(graph: Graph, trial: TrialSteps) -> List[Ref]:
    """Return the front's tensors that the rest of a step takes, in training or in a test."""
    replay = Replay(graph, len(SMALL), {}, lambda: trial.inputs(SMALL))
    with trial.undone():
        trial.train(replay)
        trial.evaluate(replay)
    return replay.taken


def _worth_caching(graph: Graph, taken: List[Ref]) -> List[Ref]:
    """Return the tensors to cache. One that is too large or cheap is computed in each step, from those before it."""
    cut, waiting, seen = [], list(taken), set()
    while waiting:
        ref = waiting.pop()
        if ref not in seen:
            seen.add(ref)
            cost, output = graph.cost_of([ref]), graph.output(ref)
            values = int(np.prod(output.form(1).shape))
            if output.batch_axis is not None and is_worth_caching(cost, values) and cost >= LEAST_PER_VALUE * values:
                cut.append(ref)
            elif cost:
                waiting += graph.calls[ref.call].refs
    return sorted(cut)


def _prove(front: CachedFront, trial: TrialSteps) -> None:
    """Raise Unsupported unless the figures, gradients and random draws are those of a step without the cache."""
    if not treats_examples_apart(front.compute, trial.examples(LARGE)):
        raise Unsupported("their outputs depend on the other examples of a batch")
    replay = front.replay(front.compute(trial.examples(LARGE)), lambda: trial.examples(LARGE))
    outcomes = []
    for batch in (lambda: trial.examples(LARGE), lambda: replay):
        gradients: Dict[str, Any] = {}
        with trial.undone():
            figures = trial.evaluate(batch())
            figures += trial.train(batch(), watch=lambda name, each: gradients.update({name: as_array(each).copy()}))  # noqa: B023
            joined = np.concatenate([gradients[name].reshape(-1) for name in sorted(gradients)])
            outcomes.append((random_state(front.device), [math.nan if x is None else x for x in figures], joined))
    (draws, *expected), (cached_draws, *found) = outcomes
    if replay.failure or draws != cached_draws or not all(are_close(*pair, 1e-4) for pair in zip(found, expected)):
        raise replay.failure or Unsupported("a trial step from the cache gave other results than the whole model")

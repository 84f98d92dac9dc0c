"""Records a module's forward pass, and splits it into the frozen front and the head."""

import random
from typing import Any, NamedTuple

import numpy as np
import torch

from meadow.export.pytorch.light.side_effects import require_no_effects
from meadow.trainer.front.base import NotCacheable
from meadow.trainer.numpy.description import not_light
from meadow.trainer.pytorch.front.arguments import Mismatch, Ref, are_same, paired
from meadow.trainer.pytorch.front.blockers import for_any_batch, sort_calls
from meadow.trainer.pytorch.front.graph import Graph
from meadow.trainer.pytorch.front.placeholders import Placeholder
from meadow.trainer.pytorch.front.recording import Recorder, Recording
from meadow.trainer.pytorch.front.trial_steps import LARGE, SMALL, TrialSteps, python_holders
from meadow.trainer.pytorch.private.snapshot import Snapshot

ONE_PATH = "Let forward do the same for every batch, and leave the two modes to nn.Dropout and nn.BatchNorm1d."


class Split(NamedTuple):
    graph: Graph  # of the calls in training that lead to the outputs, from the encoder's arrays on
    outputs: list[Ref]  # in the order of the targets
    head: dict[int, NotCacheable]  # the calls that are not in the front, each with the reason
    in_eval: Recording
    without_gradient: set[int]


def split_of(learner: Any) -> Split:
    """Raise Refusal if the forward pass is not the same for every batch, in training and outside it."""
    trial, recorder = TrialSteps(learner), Recorder(learner.model, set())
    changing = {name for name, each in learner.model.named_parameters() if each.requires_grad}
    with trial.undone():
        buffers = {name: each.clone() for name, each in learner.model.named_buffers()}
        small, outputs = _record(learner, recorder, trial.examples(SMALL), 0, training=True)
        large, again = _record(learner, recorder, trial.examples(LARGE), LARGE.index(SMALL[0]), training=True)
        tested, in_eval = _record(learner, recorder, trial.examples(SMALL), 0, training=False)
        changing |= {name for name, each in learner.model.named_buffers() if not are_same(each, buffers.get(name))}
    if not outputs == again == in_eval:
        raise not_light("forward takes other steps in eval mode, or for another batch", ONE_PATH)
    require_no_effects(Graph(small.calls), outputs)
    calls = {}
    for number in Graph(small.calls).needed_for(outputs):
        call = small.calls[number]
        try:
            calls[number] = for_any_batch(call, large.calls.get(number))
            paired(_require_same_but_for_flags, call.arguments, tested.calls[number].arguments)
        except Mismatch:
            raise not_light(f"its call of {call.short_name} changes with the batch or the mode", ONE_PATH) from None
    blocked = sort_calls(small, large, tested, changing)[1]
    head = {number: blocked[number] for number in calls if number in blocked}
    return Split(Graph(calls), outputs, head, tested, small.without_gradient)


def _record(learner: Any, recorder: Recorder, x: Any, sampled: int, training: bool) -> tuple[Recording, list[Ref]]:
    network = learner.network.train(training)
    snapshot = Snapshot(python_holders(learner))
    states = _random_states()
    recording = Recording(recorder, network.tensors(x), len(x[0] if isinstance(x, tuple) else x), sampled)
    with torch.enable_grad():
        outputs = learner.encoder.ordered(network(recording.inputs))
    if _random_states() != states:
        raise not_light("forward draws from Python's or NumPy's random numbers", ONE_PATH)
    for changed in snapshot.changed("attribute", "variable"):
        raise not_light(f"forward changes {changed}, and a light device runs none of its code", ONE_PATH)
    if not all(isinstance(each, Placeholder) for each in outputs):
        hint = "Use layers with plain weights, and no weight_norm, TorchScript or autograd.Function."
        raise not_light("Meadow cannot follow the steps that make its outputs", hint)
    return recording, [each.tracked.ref for each in outputs]


def _random_states() -> list[Any]:
    return [random.getstate(), *(np.asarray(each).tobytes() for each in np.random.get_state())]


def _require_same_but_for_flags(trained: Any, tested: Any) -> None:
    if not (are_same(trained, tested) or (trained is True and tested is False)):
        raise Mismatch

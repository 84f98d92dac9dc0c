"""Sorts recorded calls into those of the front, and those that cannot be in it, with the reason."""

from typing import Any, Dict, Optional, Set, Tuple

from meadow.trainer.front.base import NotCacheable, are_close
from meadow.trainer.pytorch.front.arguments import (
    Either,
    Mismatch,
    PerExample,
    Ref,
    Weight,
    are_same,
    for_any_size,
    leaves,
    paired,
)
from meadow.trainer.pytorch.front.graph import Call, Graph
from meadow.trainer.pytorch.front.recording import Recording

TOLERANCE = 1e-4  # of the largest value. A batch of another size may add up in another order
EVAL_MODE = "let build_model call .requires_grad_(False).eval() on each frozen part, and not on the whole model"
MOVE_IT = "Move that step behind the frozen layers, or into load_data."


def sort_calls(
    small: Recording, large: Recording, tested: Recording, changing: Set[str]
) -> Tuple[Graph, Dict[int, NotCacheable]]:
    """Return the front, and for each other call of `small` the first reason why it is not in the front.

    `small` and `large` are training steps, and `tested` is a test of the small batch. `changing` names weights.
    """
    front: Dict[int, Call] = {}
    blocked: Dict[int, NotCacheable] = {}
    for number, call in small.calls.items():
        earlier = [blocked[ref.call] for ref in call.refs if ref.call in blocked]
        reason = earlier[0] if earlier else _blocker(number, small, large, changing)
        if reason:
            blocked[number] = reason
        else:
            front[number] = _in_both_modes(number, for_any_batch(call, large.calls.get(number)), small, tested)
    return Graph(front), blocked


def for_any_batch(small: Call, large: Optional[Call]) -> Call:
    """Return the call for a batch of any size. Raise Mismatch if its two recordings differ in more than that."""
    if large is None or len(small.outputs) != len(large.outputs):
        raise Mismatch
    outputs = [
        other._replace(shape=paired(for_any_size, one.shape, other.shape))
        for one, other in zip(small.outputs, large.outputs)
    ]
    return large._replace(arguments=paired(for_any_size, small.arguments, large.arguments), outputs=outputs)


def _blocker(number: int, small: Recording, large: Recording, changing: Set[str]) -> Optional[NotCacheable]:
    call = small.calls[number]
    name, weights = call.short_name, [each.name for each in leaves(call.arguments, Weight)]
    if name == "batch_norm" and normalises_by_batch(call):
        layer = weights[0].rpartition(".")[0] if weights else "a layer"
        reason = f"the batch normalisation of {layer} is in train mode, so its outputs depend on the batch"
        return NotCacheable(reason, f"To use the statistics that it came with, {EVAL_MODE}.")
    if number in small.random or number in large.random:
        return NotCacheable(f"{name} draws random numbers before them", f"If it is a layer, {EVAL_MODE}. Or remove it.")
    for weight in changing.intersection(weights):
        return NotCacheable(f"{weight} changes in training", f"To keep it as it is, {EVAL_MODE}.")
    if number in small.opaque or number in large.opaque:
        reason = f"Meadow cannot repeat {name}, which they need"
        return NotCacheable(reason, "Use PyTorch's own operations before and in them, outside torch.autocast.")
    try:
        outputs = for_any_batch(call, large.calls.get(number)).outputs
    except Mismatch:
        return NotCacheable(f"the call of {name} before them differs from one batch to the next", MOVE_IT)
    for at, output in enumerate(outputs):
        ref, axis = Ref(number, at), output.batch_axis
        is_apart = axis is None or are_close(small.samples[ref][axis], large.samples[ref][axis], TOLERANCE)
        if not (is_apart and leaves(output.shape, PerExample)):
            return NotCacheable(f"{name} makes their outputs depend on the other examples of a batch", MOVE_IT)
    return None


def normalises_by_batch(call: Call) -> bool:
    args, kwargs = call.arguments
    return bool(kwargs.get("training", args[5:] and args[5]))


def _in_both_modes(number: int, call: Call, trained: Recording, tested: Recording) -> Call:
    """Let the call match in eval mode too, if that only changes a flag and no result, as with a dropout of 0."""
    if number not in tested.calls or number in tested.random:
        return call
    for ref in (Ref(number, at) for at in range(len(call.outputs))):
        samples = tested.samples.get(ref, {})
        if not all(are_close(samples.get(axis, ()), each, 0) for axis, each in trained.samples[ref].items()):
            return call
    try:
        return call._replace(arguments=paired(_either, call.arguments, tested.calls[number].arguments))
    except Mismatch:
        return call


def _either(trained: Any, tested: Any) -> Any:
    return Either(False) if trained is True and are_same(tested, False) else trained

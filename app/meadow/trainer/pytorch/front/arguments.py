"""The arguments of a recorded call, in a form that fits a batch of any size."""

from typing import Any, Callable, List, NamedTuple

import torch

SIZES = (2, 3)  # of the two batches that are recorded


class Mismatch(Exception):
    pass


class Ref(NamedTuple):
    """One of the tensors that a call returns."""

    call: int
    output: int


class PerExample(NamedTuple):
    """A whole number that grows with the batch, as the first one in `x.view(len(x), -1)` does."""

    factor: int


class Repeated(NamedTuple):
    """A tensor with the same values for each example, such as the zeros that an LSTM starts from."""

    values: Any
    axis: int


class Weight(NamedTuple):
    """A parameter or buffer of the module."""

    name: str
    tensor: Any
    is_copy: bool = False  # of one that is not frozen, and so must be compared by its values


class Either(NamedTuple):
    """A flag such as `training`, whose value changes nothing."""

    flag: bool


LEAVES = (Ref, PerExample, Repeated, Weight, Either)


def paired(change: Callable[[Any, Any], Any], one: Any, other: Any) -> Any:
    """Apply `change` to each pair of values within two nestings. Raise Mismatch if the nestings differ."""
    if isinstance(one, LEAVES) or not isinstance(one, (list, tuple, dict, slice)):
        return change(one, other)
    if not issubclass(type(other), tuple if isinstance(one, tuple) else type(one)) or type(other) in LEAVES:
        raise Mismatch
    if isinstance(one, slice):
        return slice(*paired(change, (one.start, one.stop, one.step), (other.start, other.stop, other.step)))
    if len(one) != len(other) or (isinstance(one, dict) and list(one) != list(other)):
        raise Mismatch
    if isinstance(one, dict):
        return {key: paired(change, each, other[key]) for key, each in one.items()}
    changed = [paired(change, *pair) for pair in zip(one, other)]
    kind: Any = tuple if isinstance(one, torch.Size) else type(one)
    return kind(*changed) if hasattr(one, "_make") else kind(changed)


def mapped(change: Callable[[Any], Any], nested: Any) -> Any:
    return paired(lambda each, _: change(each), nested, nested)


def leaves(nested: Any, kind: Any = object) -> List[Any]:
    """Return the values of this `kind` within a nesting."""
    if isinstance(nested, LEAVES) or not isinstance(nested, (list, tuple, dict, slice)):
        return [nested] if isinstance(nested, kind) else []
    if isinstance(nested, slice):
        nested = nested.start, nested.stop, nested.step
    return [each for part in (nested.values() if isinstance(nested, dict) else nested) for each in leaves(part, kind)]


def for_any_size(small: Any, large: Any) -> Any:
    """Return what two values stand for, which were recorded with the two SIZES. Raise Mismatch if nothing does."""
    if are_same(small, large):
        return small
    if type(small) is type(large) is int and small * SIZES[1] == large * SIZES[0]:
        return PerExample(small // SIZES[0])
    for axis in range(small.dim()) if torch.is_tensor(small) else ():
        if small.shape[axis] == SIZES[0]:
            repeated = Repeated(small.narrow(axis, 0, 1), axis)
            if all(are_same(for_size(repeated, size), each) for size, each in zip(SIZES, (small, large))):
                return repeated
    raise Mismatch


def for_size(leaf: Any, size: int) -> Any:
    """Return the value to pass for a batch of this size. A Ref stays as it is."""
    if isinstance(leaf, PerExample):
        return leaf.factor * size
    if isinstance(leaf, Repeated):
        return leaf.values.repeat_interleave(size, leaf.axis)
    return leaf.tensor if isinstance(leaf, Weight) else leaf.flag if isinstance(leaf, Either) else leaf


def require_match(recorded: Any, given: Any, size: int) -> None:
    """Raise Mismatch unless a call with the `given` value, in a batch of this size, is the recorded call."""
    if isinstance(recorded, Weight):
        is_match = are_same(recorded.tensor, given) if recorded.is_copy else recorded.tensor is given
    elif isinstance(recorded, Either):
        is_match = isinstance(given, bool)
    else:
        is_match = are_same(for_size(recorded, size), given)
    if not is_match:
        raise Mismatch


def are_same(one: Any, other: Any) -> bool:
    if isinstance(one, Weight):
        return isinstance(other, Weight) and one.tensor is other.tensor
    if torch.is_tensor(one):
        is_alike = torch.is_tensor(other) and (one.dtype, one.device) == (other.dtype, other.device)
        return is_alike and one.layout == other.layout == torch.strided and torch.equal(one, other)
    return type(one) is type(other) and is_plain(one) and one == other


def is_plain(value: Any) -> bool:
    """Whether the value cannot change, and its `repr` says all about it."""
    kinds = (bool, int, float, str, torch.dtype, torch.device, torch.memory_format, torch.layout, Ref)
    return value is None or value is Ellipsis or isinstance(value, kinds)

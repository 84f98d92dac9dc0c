"""A model's front: its first part, whose outputs for an example never change in training.

A learner that has one returns it from `BaseLearner.front`. Its batches then hold `Features` in place of inputs.
"""

import hashlib
import platform
from abc import ABC, abstractmethod
from typing import Any, Callable, List, Optional, Sequence, Tuple

import numpy as np

# Reading an example's features from the cache takes about as long as this many multiplications,
LEAST_MULTIPLICATIONS = 250_000
MULTIPLICATIONS_PER_VALUE = 20  # and this many more for each value that is read

Form = Tuple[Tuple[int, ...], str]  # one example's shape, and NumPy's name for its type


class Features(list):  # type: ignore[type-arg]
    """A batch of the front's outputs, with an array for each."""

    inputs: Callable[[], Any]  # reads the batch's own inputs, for a model that needs those too


class NotCacheable(Exception):
    """The model has frozen layers that would be worth caching, and they cannot be. Training goes on without a cache."""

    def __init__(self, reason: str, hint: str) -> None:
        super().__init__(reason)
        self.hint = hint


class Front(ABC):
    identity: bytes  # a `digest` of all that decides the outputs: operations, frozen weights and the runtime's version
    forms: List[Form]  # of each output
    problem: Optional[NotCacheable] = None  # set if training has shown that the features are of no use

    @abstractmethod
    def compute(self, inputs: Any) -> Sequence[Any]:
        """Return a NumPy array for each of `forms`. `inputs` is a batch of any size, as the `Encoder` makes it."""


def is_worth_caching(multiplications: float, values: float) -> bool:
    """Whether it is clearly faster to read an example's `values` than to compute them."""
    return multiplications >= LEAST_MULTIPLICATIONS + MULTIPLICATIONS_PER_VALUE * values


def digest(*parts: Any) -> bytes:
    """Hash bytes, NumPy arrays with their shapes and types, and anything else by its `repr`."""
    hashed = hashlib.sha256()
    for part in parts:
        if isinstance(part, (np.ndarray, np.generic)):
            hashed.update(repr((part.dtype.name, part.shape)).encode())
            hashed.update(np.ascontiguousarray(part).reshape(-1).view("uint8").data)
        else:
            content = part if isinstance(part, bytes) else repr(part).encode()
            hashed.update(b"%d:" % len(content) + content)
    return hashed.digest()


def example_key(front: Front, arrays: Sequence[Any]) -> bytes:
    """Return the cache's key for one example, given as the front takes it: shaped and scaled."""
    return digest(front.identity, front.forms, platform.machine(), *arrays)[:16]


def arrays_of(inputs: Any) -> List[Any]:
    """Return a batch's inputs as a list."""
    if isinstance(inputs, dict):
        return [inputs[name] for name in sorted(inputs)]
    return list(inputs) if isinstance(inputs, (list, tuple)) else [inputs]


def rows_of(inputs: Any, rows: Any) -> Any:
    """Return some of a batch's examples, arranged as the batch is."""
    if isinstance(inputs, dict):
        return {name: values[rows] for name, values in inputs.items()}
    return type(inputs)(values[rows] for values in inputs) if isinstance(inputs, (list, tuple)) else inputs[rows]


def treats_examples_apart(compute: Callable[[Any], Sequence[Any]], inputs: Any, tolerance: float = 1e-4) -> bool:
    """Whether `compute` gives an example the same outputs in any batch. `inputs` has three or more that differ."""
    count = len(arrays_of(inputs)[0])
    together = compute(inputs)
    if any(np.shape(each)[:1] != (count,) for each in together):
        return False
    for rows in (np.arange(count)[:0:-1], np.arange(1)):
        apart = compute(rows_of(inputs, rows))
        if not all(are_close(found, whole[rows], tolerance) for found, whole in zip(apart, together)):
            return False
    return True


def are_close(found: Any, expected: Any, tolerance: float) -> bool:
    """Whether two arrays differ by at most `tolerance` times the largest value."""
    found, expected = np.asarray(found, "float64"), np.asarray(expected, "float64")
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return found.shape == expected.shape and bool(np.allclose(found, expected, 0, tolerance * scale, equal_nan=True))

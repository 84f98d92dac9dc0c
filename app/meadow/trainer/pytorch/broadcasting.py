"""Watches a function for an operation that crosses two batches, as (N, 1) minus (N,) does."""

import itertools
import re
import warnings
from typing import Any, Callable, Sequence, Set

import numpy as np
import torch

from meadow.trainer.pytorch.layout import map_tensors

ELEMENTWISE = re.compile(
    r"_*[ri]?(add|sub|mul|div|truediv|pow|eq|ne|gt|ge|lt|le|and|or|xor|logical_\w+|where|m..imum|isclose)_*$"
    r"|broadcast_tensors|kl_div|(mse|l1|smooth_l1|huber|soft_margin|poisson_nll|hinge_embedding)_loss$"
)


def broadcasts(call: Callable[[Any], Any], targets: Any, count: int) -> Set[str]:
    """Run `call(targets)` on `count` examples. Return what it crossed the targets with: `outputs` or `targets`."""
    found: Set[str] = set()

    def check(operands: Sequence[Any]) -> None:
        batches = [each for each in operands if tuple(getattr(each, "shape", ()))[:1] == (count,)]
        for few, many in itertools.permutations(batches, 2):
            extra = len(many.shape) - len(few.shape)
            if extra > 0 and many.shape[extra] == 1:
                are_targets = all(isinstance(each, (WatchedTensor, WatchedArray)) for each in (few, many))
                found.add("targets" if are_targets else "outputs")

    class WatchedArray(np.ndarray):
        def __array_ufunc__(self, ufunc: Any, method: Any, *operands: Any, **options: Any) -> Any:
            check(operands if method == "__call__" and ufunc.signature is None else ())
            operands, options = map_tensors(np.asarray, (operands, options), WatchedArray)
            result = getattr(ufunc, method)(*operands, **options)
            return result.view(WatchedArray) if isinstance(result, np.ndarray) else result

    class WatchedTensor(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            result = super().__torch_function__(function, types, args, kwargs or {})
            if ELEMENTWISE.match(getattr(function, "__name__", "")):
                check([*args, *(kwargs or {}).values()])
            return result.view(WatchedArray) if isinstance(result, np.ndarray) else result

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        call(map_tensors(lambda each: each.clone().as_subclass(WatchedTensor), targets))
    return found

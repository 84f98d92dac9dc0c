"""Watches a function of the user's for PyTorch's cross-entropy, whose options say which labels count."""

from typing import Any, Callable, List, NamedTuple, Optional

import torch

from meadow.trainer.pytorch.layout import map_tensors


class CrossEntropy(NamedTuple):
    ignored: int  # the index that stands for no label
    weight: Any  # of each class, or None
    is_mean: bool  # whether the function returns this cross-entropy's mean, and nothing more


def cross_entropy_in(call: Callable[[Any], Any], targets: Any, y: Any) -> Optional[CrossEntropy]:
    """Run `call(targets)`, and return the cross-entropy that it takes against `y`, which is one of the targets.

    Return None if there is none, or if there are several that ignore different labels.
    """
    found: List[Any] = []

    class Watched(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            result = super().__torch_function__(function, types, args, kwargs or {})
            if getattr(function, "__name__", "") in ("cross_entropy", "nll_loss"):
                found.append((kwargs or {}, result))
            return result

    value = call(map_tensors(lambda each: each.clone().as_subclass(Watched) if each is y else each, targets))
    ignored = {options.get("ignore_index", -100) for options, _ in found}
    if len(ignored) != 1:
        return None
    options, result = found[0]
    return CrossEntropy(ignored.pop(), options.get("weight"), value is result and options.get("reduction") == "mean")

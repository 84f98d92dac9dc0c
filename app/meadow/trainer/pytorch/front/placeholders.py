"""A tensor without values, which hands each operation on it to the batch that it belongs to.

The user's code runs on placeholders just as it is written. So its branches, hooks and own steps all take effect.
"""

from functools import lru_cache
from typing import Any, Dict, Iterable, List, Tuple

import torch

from meadow.trainer.pytorch.front.arguments import Ref, is_plain, mapped

# These read no value. Nor does any whose name starts with `new_`.
QUERIES = {"size", "shape", "dim", "ndim", "ndimension", "numel", "nelement", "__len__", "dtype", "device", "layout"}
QUERIES |= {"is_floating_point", "is_complex", "is_cuda", "is_cpu", "is_sparse", "is_quantized", "is_nested", "new"}
CONVERSIONS = ("type_as", "to")  # these read no value of their second argument
SCALARS = {bool, int, float, str, type(None)}


class Form:
    """What is known of a tensor without its values."""

    def __init__(self, shape: Any, dtype: Any, device: Any) -> None:
        self.shape, self.dtype, self.device = tuple(shape), dtype, device

    def blank(self) -> Any:
        return torch.zeros((), dtype=self.dtype, device=self.device).expand(self.shape)


class Tracked:
    """What a placeholder stands for. `ref` and `form` change with each operation in place."""

    def __init__(self, batch: "TrackedBatch", ref: Ref, form: Form, value: Any = None) -> None:
        self.batch, self.ref, self.form, self.value = batch, ref, form, value


class Placeholder(torch.Tensor):
    tracked: Any

    @staticmethod
    def of(tracked: Tracked) -> "Placeholder":
        empty = _without_values(tracked.form.shape, tracked.form.dtype)
        placeholder: Placeholder = torch.Tensor._make_subclass(Placeholder, empty)
        placeholder.tracked = tracked
        return placeholder

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, arguments = name_of(function), (tuple(args), dict(kwargs or {}))
        short = name.rpartition(".")[2]
        if short == "dim" and args and args[0].tracked.value is None:  # which every normalisation asks
            return len(args[0].tracked.form.shape)
        if short in CONVERSIONS and args[1:] and isinstance(args[1], Placeholder):
            return function(args[0], _blank(args[1]), *args[2:], **arguments[1])
        if (short in QUERIES or short.startswith("new_")) and args and isinstance(args[0], Placeholder):
            return function(_blank(args[0]), *args[1:], **arguments[1])
        summary = Summary(name, arguments)
        batch, *others = {each.tracked.batch for each in summary.placeholders}
        if others:  # the user's code has kept a tensor from an earlier batch
            return call_on_values(function, arguments)
        return batch.call(function, name, arguments, summary)


class Summary:
    """What a call's arguments hold. One quick pass finds it all, since that takes much of a cached step's time."""

    def __init__(self, name: str, arguments: Tuple[Any, Dict[str, Any]]) -> None:
        self.placeholders: List[Placeholder] = []
        self.tensors: List[Any] = []  # the others
        self.key: List[Any] = [name]  # the same for two calls only if their arguments are, while those exist
        self._add(arguments)

    def _add(self, parts: Iterable[Any]) -> None:
        for each in parts:
            kind = type(each)
            if kind in SCALARS:
                self.key += kind, each
            elif kind is Placeholder:
                self.placeholders.append(each)
                self.key.append(each.tracked.ref)
            elif isinstance(each, torch.Tensor):
                self.tensors.append(each)
                self.key.append(id(each))
            elif isinstance(each, (list, tuple)):
                self.key += kind, len(each)
                self._add(each)
            elif kind is slice:
                self.key.append(kind)
                self._add((each.start, each.stop, each.step))
            elif isinstance(each, dict):
                self.key.append(tuple(each))
                self._add(each.values())
            else:
                self.key += kind, each if is_plain(each) else id(each)


class TrackedBatch:
    """A batch whose inputs are placeholders. `Steps` takes it in place of the encoder's inputs."""

    inputs: Any  # as the user's code gets them
    size: int

    def __len__(self) -> int:
        return self.size

    def call(self, function: Any, name: str, arguments: Tuple[Any, Dict[str, Any]], summary: Summary) -> Any:
        """Return the result of an operation that has at least one of this batch's placeholders among its arguments."""
        raise NotImplementedError

    def value_of(self, tracked: Any) -> Any:
        raise NotImplementedError


def call_on_values(function: Any, arguments: Tuple[Any, Dict[str, Any]]) -> Any:
    args, kwargs = mapped(value_of, arguments)
    return function(*args, **kwargs)


def value_of(leaf: Any) -> Any:
    return leaf.tracked.batch.value_of(leaf.tracked) if isinstance(leaf, Placeholder) else leaf


def refs_of(placeholders: List[Placeholder]) -> Tuple[Ref, ...]:
    return tuple(each.tracked.ref for each in placeholders)


def name_of(function: Any) -> str:
    """Return a name such as torch.nn.functional.relu. A method or property has Tensor in place of a module."""
    name = getattr(function, "__name__", type(function).__name__)
    if name == "__get__":
        name = getattr(function.__self__, "__name__", None) or function.__self__.fget.__name__
    return f"{getattr(function, '__module__', None) or 'torch.Tensor'}.{name}"


def version_of(tensor: Any) -> int:
    """Return a count that grows with each change in place. A tensor of `torch.inference_mode` has none."""
    try:
        return int(tensor._version)
    except RuntimeError:
        return 0


def is_autocasting() -> bool:
    if torch.is_autocast_enabled():
        return True
    try:
        return bool(torch.is_autocast_enabled("cpu"))
    except TypeError:  # before PyTorch 2.4
        return bool(getattr(torch, "is_autocast_cpu_enabled", bool)())


@lru_cache(maxsize=1024)
def _without_values(shape: Tuple[int, ...], dtype: Any) -> Any:
    """Return a tensor in which code that bypasses `__torch_function__`, as TorchScript does, finds nothing to read."""
    with torch.inference_mode(False):
        return torch.empty(shape, dtype=dtype, device="meta")


def _blank(placeholder: Placeholder) -> Any:
    tracked = placeholder.tracked
    return tracked.form.blank() if tracked.value is None else tracked.value

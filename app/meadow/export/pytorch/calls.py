"""Records what goes into and comes out of each module while a model runs."""

from collections import Counter
from contextlib import ExitStack, contextmanager
from typing import Any, Callable, Dict, Iterator, List, NamedTuple, Tuple
from unittest import mock

import torch

from meadow.trainer.pytorch.layout import map_tensors, tensors_in


class Call(NamedTuple):
    path: str  # the module's name in the state dictionary, or "" for the model itself
    number: int  # counts the module's calls from 1
    module: Any
    arguments: Tuple[Any, ...]
    options: Dict[str, Any]
    output: Any  # the first tensor that it returned, as it was then
    source: Any  # the module whose output is this call's first argument, or None

    @property
    def name(self) -> str:
        return self.path if self.number == 1 else f"{self.path} (call {self.number})"

    @property
    def is_packed(self) -> bool:
        """Whether it took a packed sequence, which exports only between its packing and its padding."""
        return any(isinstance(each, torch.nn.utils.rnn.PackedSequence) for each in self.arguments)


def module_title(path: str, module: Any) -> str:
    return f"the module {path!r} ({type(module).__name__})" if path else f"the model {type(module).__name__}"


@contextmanager
def around_modules(model: Any, around: Callable[..., Any]) -> Iterator[None]:
    """Call `around(path, module, forward, arguments, options)` in place of each module's `forward`.

    Hooks would not do, since on torch 1.9 they are not given keyword arguments.
    """

    def wrapped(path: str, module: Any) -> Callable[..., Any]:
        forward = module.forward
        return lambda *arguments, **options: around(path, module, forward, arguments, options)

    with ExitStack() as stack:
        for path, module in model.named_modules():
            if not isinstance(module, torch.jit.ScriptModule):
                vars(module)["forward"], own = wrapped(path, module), vars(module).get("forward")
                stack.callback(_restore, module, own)
        yield


def _restore(module: Any, forward: Any) -> None:
    del vars(module)["forward"]
    if forward:
        vars(module)["forward"] = forward


def record_calls(model: Any, run: Callable[[], object], copy_arguments: bool = False) -> List[Call]:
    """Call `run`, eagerly or while tracing, and return the calls of the model's modules in the order of their ends.

    Tensors are copied, since a later step such as ReLU(inplace=True) may overwrite them.
    """
    calls: List[Call] = []
    counts: Dict[str, int] = Counter()
    makers: Dict[int, Tuple[Any, Any]] = {}  # by a tensor's id: its module, and the tensor, which keeps the id in use

    def watch(path: str, module: Any, forward: Any, arguments: Tuple[Any, ...], options: Dict[str, Any]) -> Any:
        given = map_tensors(torch.clone, (arguments, options)) if copy_arguments else (arguments, options)
        source = makers.get(id(arguments[0]), [None])[0] if arguments else None
        returned = forward(*arguments, **options)
        for first in tensors_in(returned)[:1]:
            counts[path] += 1
            makers.setdefault(id(first), (module, first))
            calls.append(Call(path, counts[path], module, given[0], given[1], first.clone(), source))
        return returned

    with around_modules(model, watch), without_fused_attention():
        run()
    return calls


@contextmanager
def without_fused_attention() -> Iterator[None]:
    """Turn off the single kernel that a transformer's layer uses outside training. ONNX has no such operation."""
    switch = getattr(torch.backends, "mha", None)
    with mock.patch.object(switch, "get_fastpath_enabled", lambda: False) if switch else ExitStack():
        yield

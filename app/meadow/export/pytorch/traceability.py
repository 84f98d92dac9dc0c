"""Refuses a model that a trace would get wrong in silence: one that reads its data into Python, or draws at random.

A trace records the operations of one call. So an `if` on a tensor's value would keep one branch for every input, and no
comparison shows that unless its examples happen to take the other.
"""

import ast
import inspect
import linecache
from contextlib import suppress
from operator import attrgetter
from pathlib import Path
from typing import Any, Dict, List, Optional, Tuple

import numpy as np
import torch

from meadow.export.pytorch.calls import around_modules, module_title, record_calls
from meadow.export.pytorch.source_model import SourceModel, as_tensors
from meadow.trainer.errors import Refusal
from meadow.trainer.pytorch.layout import tensors_in

READS = {"item", "tolist", "numpy", "equal", "allclose", "is_nonzero"}
READS |= {f"__{name}__" for name in ("bool", "int", "float", "index", "array", "contains")}
WRITES = {"__setitem__", "copy_", "add_", "index_add_", "index_put_", "scatter_", "scatter_add_", "masked_fill_"}
SELECTIONS = {"nonzero", "argwhere", "masked_select", "unique", "unique_consecutive"}  # the data decides their length
SIZES = {"numel", "nelement", "size", "shape", "__len__"}
TRACED_WITH_CARE = ("torch", "torchvision")  # their own reads are checks, or have another form for tracing
USE_TENSORS = (
    "Keep that step in tensors, as with torch.where, or move it to a function with @torch.jit.script. "
    "Then start a run with --from this one."
)


def require_traceable(subject: SourceModel, examples: List[Any]) -> None:
    """Raise Refusal, naming the module, if a trace cannot stand for the model. `examples` are scaled."""
    with torch.no_grad():
        _require_no_reads(subject, examples)
        _require_repeatable(subject, examples)


def _require_no_reads(subject: SourceModel, examples: List[Any]) -> None:
    inside: List[str] = []
    reads: List[Tuple[str, str]] = []
    selected: Dict[int, Any] = {}  # by id, the tensors whose length depends on the data

    class FromInput(torch.Tensor):
        """A tensor that depends on the input's values. torch gives this class to all that is computed from one."""

        @classmethod
        def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            name = getattr(function, "__name__", "")
            name = function.__self__.__name__ if name == "__get__" else name  # of a property
            is_read = name in READS or (name in SIZES and id(args[0]) in selected)
            line = _users_line(only_branches=name in SIZES) if is_read and inside else None
            if line:
                reads.append((inside[-1], line))
            returned = super().__torch_function__(function, types, args, kwargs or {})
            if name not in SIZES:
                selected.update({id(each): each for each in _selections(name, args, returned, selected)})
            if name in WRITES and type(args[0]) is torch.Tensor and id(args[0]) not in buffers:
                args[0].__class__ = cls
            return returned

    def enter(path: str, module: Any, forward: Any, arguments: Any, options: Dict[str, Any]) -> Any:
        inside.append(module_title(path, module))
        try:
            return forward(*arguments, **options)
        finally:
            inside.pop()

    buffers = set(map(id, subject.model.buffers()))
    # A few operations do not take a subclass. The comparison on examples is then the only check of what follows them.
    with around_modules(subject.model, enter), suppress(Exception):
        subject.call([each.as_subclass(FromInput) for each in as_tensors(examples)])
    if reads:
        module, line = reads[0]
        problem = f"onnx cannot express {module}: at {line} it reads a value of its data into Python"
        raise Refusal(f"{problem}, and a trace would keep one example's value or branch for every input", USE_TENSORS)


def _selections(name: str, arguments: Any, returned: Any, selected: Dict[int, Any]) -> List[Any]:
    """Return the results of an operation whose length depends on the data, as that of `x[x > 0]` does."""
    with torch._C.DisableTorchFunction():
        given, results = tensors_in(arguments), [each for each in tensors_in(returned) if each.dim()]
        is_masked = name == "__getitem__" and any(each.dtype == torch.bool for each in given[1:])
        if name in SELECTIONS or is_masked or (name == "where" and len(arguments) == 1):
            return results
        lengths = {len(each) for each in given if id(each) in selected}
        return [each for each in results if len(each) in lengths and not _has_length(given, len(each), selected)]


def _has_length(tensors: List[Any], length: int, selected: Dict[int, Any]) -> bool:
    """Whether a tensor of a fixed size has this length too, so that a result may have taken it from there."""
    return any(each.dim() and len(each) == length for each in tensors if id(each) not in selected)


def _users_line(only_branches: bool) -> Optional[str]:
    """Return the `file:line` that reads a tensor, unless that is torch's own code or only checks the tensor."""
    frame: Any = inspect.currentframe()
    frame = frame.f_back.f_back
    while frame.f_globals.get("__name__") in ("torch.overrides", "torch._tensor"):
        frame = frame.f_back
    if str(frame.f_globals.get("__name__")).split(".")[0] in TRACED_WITH_CARE:
        return None
    statement = _statement_at(frame.f_code.co_filename, frame.f_lineno)
    is_check = isinstance(statement, ast.If) and isinstance(statement.body[-1], ast.Raise)
    if is_check or isinstance(statement, ast.Assert):  # leaving it out changes no answer
        return None
    branches = (ast.If, ast.IfExp, ast.For, ast.While, ast.comprehension)
    if only_branches and not (statement and any(isinstance(node, branches) for node in ast.walk(statement))):
        return None
    return f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}"


def _statement_at(file: str, line: int) -> Any:
    with suppress(SyntaxError, ValueError):
        nodes = ast.walk(ast.parse("".join(linecache.getlines(file))))
        return max(
            (each for each in nodes if isinstance(each, ast.stmt) and each.lineno <= line), key=attrgetter("lineno")
        )
    return None


def _require_repeatable(subject: SourceModel, examples: List[Any]) -> None:
    first, again = (record_calls(subject.model, lambda: subject.call(as_tensors(examples))) for _ in range(2))
    if not first or _are_same(first[-1].output, again[-1].output):
        return
    call = next(one for one, other in zip(first, again) if not _are_same(one.output, other.output))
    raise Refusal(
        f"{module_title(call.path, call.module)}, or the step before it, gives another output each time in eval mode, "
        "so no export can be checked against it",
        "Draw random numbers only `if self.training`, and give F.dropout `training=self.training`. "
        "Then start a run with --from this one.",
    )


def _are_same(one: Any, other: Any) -> bool:
    return one.shape == other.shape and np.allclose(one.abs().float(), other.abs().float(), 1e-5, 1e-6, equal_nan=True)

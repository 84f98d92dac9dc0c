"""Temporary changes that let everyday PyTorch code export. None of them changes what a model computes."""

import inspect
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from importlib.util import find_spec
from typing import Any, Iterator
from unittest import mock

import torch

from meadow.export.pytorch.calls import without_fused_attention

# Where the tracing exporter looks for onnxscript's functions, in older and newer releases.
FUNCTION_SEARCHES = (
    "torch.onnx._internal.onnx_proto_utils",
    "torch.onnx._internal.torchscript_exporter.onnx_proto_utils",
)


@contextmanager
def exportable(model: Any) -> Iterator[None]:
    """Apply the changes that both exporters need."""
    with without_fused_attention(), ExitStack() as stack:
        for module in model.modules():
            # Python's own `len(x)` would fix the size of the batch in the file.
            names = getattr(inspect.getattr_static(type(module), "forward", None), "__globals__", {"len": len})
            if "len" not in names and not str(names.get("__name__")).startswith("torch."):
                names["len"] = lambda value: value.shape[0] if torch.is_tensor(value) else len(value)
                stack.callback(names.pop, "len")
            # Older releases cannot export padding="same". In this mode, a convolution pads in a step of its own.
            if isinstance(getattr(module, "padding", None), str) and getattr(module, "padding_mode", "") == "zeros":
                stack.enter_context(mock.patch.object(module, "padding_mode", "constant"))
        yield


@contextmanager
def for_tracing() -> Iterator[None]:
    """Apply the changes that only the tracing exporter needs."""
    traced_data = property(torch.Tensor.detach, torch.Tensor.data.__set__)  # `x.data` would become a constant
    with mock.patch.object(torch.Tensor, "data", traced_data), ExitStack() as stack:
        # Only this step imports `onnx`, which a vendor's Python may lack. It finds nothing in a plain trace.
        for name in () if find_spec("onnx") else FUNCTION_SEARCHES:
            with suppress(ImportError, AttributeError):
                stack.enter_context(mock.patch.object(import_module(name), "_add_onnxscript_fn", lambda file, _: file))
        yield

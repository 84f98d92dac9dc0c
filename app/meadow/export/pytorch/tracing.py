"""Turns a function of tensors into ONNX, with either of torch's two exporters."""

import gc
import inspect
import io
import warnings
from importlib.util import find_spec
from typing import Any, Dict, List, NamedTuple, Tuple

import torch

from meadow.export.base_source import BaseGraph
from meadow.export.pytorch.source_model import as_tensors
from meadow.export.pytorch.workarounds import exportable, for_tracing

TORCH = tuple(int(part) for part in torch.__version__.split(".")[:2])
TRACED_OPSET = 17 if TORCH >= (1, 13) else 13 if TORCH < (1, 10) else 14
CAPTURED_OPSET = 18  # the least that torch.export writes
TRACED_BATCH = 2


class Method(NamedTuple):
    captures: bool = False  # with torch.export, which is slower and knows more operations, in place of tracing
    is_single: bool = False  # the file takes one example in each call


def methods(is_single: bool) -> List[Method]:
    """Return the ways to export on this machine, best first. Tracing is the one that every board has."""
    can_capture = TORCH >= (2, 6) and find_spec("onnxscript") is not None
    first = [Method(False, is_single), *[Method(True, is_single)] * can_capture]
    return first if is_single else [*first, Method(False, True)]


class Whole(torch.nn.Module):
    """The graph's function, with the scaling in front of it and any anomaly score after it."""

    def __init__(self, model: Any, graph: BaseGraph) -> None:
        super().__init__()
        self.model, self._graph = model, graph
        for name, values in zip(("mean", "deviation"), as_tensors(list(graph.scale or ()))):
            self.register_buffer(name, values)
        self.training = False  # the exporter ends by giving every module this mode

    def forward(self, *tensors: Any) -> Any:
        graph = self._graph
        scaled = list(tensors) if graph.scale is None else [(tensors[0] - self.mean) / self.deviation]
        outputs = graph.function([each.clone() for each in scaled])  # the model may change its input in place
        if graph.threshold is not None:
            score = ((outputs[0].flatten(1) - scaled[0].flatten(1)) ** 2).mean(1, keepdim=True)
            outputs = [score, (score > graph.threshold).float()]
        for each in tensors[1:] and tensors:  # an input that nothing uses would be left out of the file
            outputs[0] = outputs[0] + torch.zeros_like(each).sum()
        return tuple(outputs)


def to_onnx(model: Any, graph: BaseGraph, examples: List[Any], method: Method) -> bytes:
    """Return one file's content. `model` holds the weights that the graph's function uses. Any error passes on."""
    size = 1 if method.is_single else TRACED_BATCH
    whole, tensors = Whole(model, graph), tuple(as_tensors(first_of(examples, size)))
    with torch.no_grad():
        outputs = [f"output_{place}" for place in range(len(whole(*tensors)))]
    names = {"input_names": [each["name"] for each in graph.inputs], "output_names": outputs}
    with warnings.catch_warnings(), exportable(model):
        warnings.simplefilter("ignore")  # traceability.py and the comparison tell which of them matter
        return (_captured if method.captures else _traced)(whole, tensors, names, method.is_single)


def _captured(whole: Whole, tensors: Tuple[Any, ...], names: Dict[str, List[str]], is_single: bool) -> bytes:
    free = None if is_single else (tuple({0: torch.export.Dim("batch")} for _ in tensors),)
    options = {"dynamo": True, "dynamic_shapes": free, "opset_version": CAPTURED_OPSET, "verbose": False}
    return bytes(torch.onnx.export(whole, tensors, **names, **options).model_proto.SerializeToString())


def _traced(whole: Whole, tensors: Tuple[Any, ...], names: Dict[str, List[str]], is_single: bool) -> bytes:
    options: Dict[str, Any] = {
        "dynamic_axes": {} if is_single else {name: {0: "batch"} for each in names.values() for name in each},
        "opset_version": TRACED_OPSET,
        "do_constant_folding": TORCH >= (1, 13),  # before, it fails on attention. A runtime folds them too
    }
    if "dynamo" in inspect.signature(torch.onnx.export).parameters:
        options["dynamo"] = False
    if TORCH < (1, 13):
        gc.collect()  # a graph that an earlier failure left behind can be mistaken for the new one
    stream = io.BytesIO()
    with for_tracing():
        torch.onnx.export(whole, tensors, stream, **names, **options)
    return stream.getvalue()


def first_of(examples: List[Any], count: int) -> List[Any]:
    """Return a batch of `count` examples, repeating them if there are fewer."""
    return [each[[at % len(each) for at in range(count)]] for each in examples]

"""Compares an export with PyTorch module by module.

A file hides its inner values, so the model is converted again with each module's output as an output of the file.
"""

from typing import Any, Dict, List, Optional, Set

import numpy as np
import torch

from meadow.export.parity import compare
from meadow.export.pytorch.calls import Call, record_calls
from meadow.export.pytorch.quantization import quantized
from meadow.export.pytorch.source_model import SourceModel, as_tensors
from meadow.export.pytorch.tracing import Method, first_of, to_onnx
from meadow.export.runtimes import OnnxModel


def compare_layers(
    subject: SourceModel, method: Method, quantize: Optional[str], examples: List[Any], tolerance: float
) -> List[Dict[str, Any]]:
    """Return each call's difference from PyTorch, in the order in which the calls end."""
    size = 1 if subject.at_once == 1 else len(examples[0])
    batches = [[each[at : at + size] for each in examples] for at in range(0, len(examples[0]), size)]
    with torch.no_grad():
        expected = [_calls(subject, as_tensors(subject.graph.scaled(batch))) for batch in batches]
    calls = expected[0]
    found = _in_onnx(subject, method, quantize, batches, set())
    # The export folds batch normalisation into the layer before it, which it cannot do while that layer is an output.
    folded = {call.source for call in calls if isinstance(call.module, torch.nn.modules.batchnorm._BatchNorm)} - {None}
    if any(call.module in folded for call in calls):
        found.update(_in_onnx(subject, method, quantize, batches, folded))
    layers = []
    for call in (call for call in calls if call.name in found):
        ours = [
            np.ravel(each.output.detach().float()) for batch in expected for each in batch if each.name == call.name
        ]
        figures = compare(found[call.name], np.concatenate(ours), tolerance)
        layers.append(dict({"name": call.name, "type": type(call.module).__name__}, **figures))
    return layers


def _in_onnx(
    subject: SourceModel, method: Method, quantize: Optional[str], batches: List[List[Any]], hidden: Set[Any]
) -> Dict[str, Any]:
    """Return by name each call's flat output in ONNX Runtime, but not those of the `hidden` modules."""
    names: List[str] = []

    def every_output(tensors: List[Any]) -> List[Any]:
        calls = [call for call in _calls(subject, tensors) if call.module not in hidden]
        names[:] = [call.name for call in calls]
        return [call.output.float() for call in calls]

    graph = subject.graph._replace(function=every_output, threshold=None, output_names=None)
    content = to_onnx(subject.network, graph, first_of(batches[0], 2), method)
    model = OnnxModel(quantized(content, quantize, subject.model), graph.inputs)
    outputs = zip(*(model.outputs(batch) for batch in batches))
    return {name: np.concatenate([np.ravel(each) for each in output]) for name, output in zip(names, outputs)}


def _calls(subject: SourceModel, tensors: List[Any]) -> List[Call]:
    """Return the calls to compare. A Sequential gives only what its last module did, and the model is checked whole."""
    calls = record_calls(subject.model, lambda: subject.call(tensors))
    inner = [call for call in calls if call.path and type(call.module) is not torch.nn.Sequential]
    named = inner or [call._replace(path=type(call.module).__name__) for call in calls]
    return [call for call in named if not (call.output.is_complex() or call.is_packed)]

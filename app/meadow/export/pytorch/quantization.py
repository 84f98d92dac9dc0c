"""Stores the weights of an ONNX model's larger layers as float16 or int8. The model still computes in float32.

No activation is quantized, so nothing is clipped, and a table's scaling and an anomaly's score keep their precision.
"""

from importlib.util import find_spec
from typing import Any, Dict, List, Optional, Tuple

import numpy as np

from meadow.trainer.errors import Refusal

SMALLEST = 1024  # values. A smaller tensor stays as it is
# By operation: the places of its weights among its inputs, and the axis that gets an int8 scale for each index.
WEIGHTS: Dict[str, Tuple[Tuple[int, ...], int]] = {
    "Conv": ((1,), 0),
    "ConvTranspose": ((1,), 1),
    "Gemm": ((1,), 0),
    "MatMul": ((1,), -1),
    "Gather": ((0,), 0),
    **dict.fromkeys(("LSTM", "GRU", "RNN"), ((1, 2), 1)),
}


def quantized(content: bytes, quantize: Optional[str], model: Any) -> bytes:
    """Return the file with smaller weights. The model's buffers, such as a spectrogram's filters, stay as they are."""
    if not quantize:
        return content
    if not find_spec("onnx"):
        raise Refusal(f"{quantize} needs the package onnx, which the trainer's Python lacks", "Leave --quantize out.")
    import onnx

    proto = onnx.load_model_from_string(content)
    graph, buffers = proto.graph, [each.detach().cpu().numpy() for each in model.buffers() if each.is_floating_point()]
    axes = {
        node.input[place]: WEIGHTS[node.op_type][1]
        for node in graph.node
        if node.op_type in WEIGHTS
        for place in WEIGHTS[node.op_type][0]
    }
    for tensor in [each for each in graph.initializer if each.name in axes]:
        values = onnx.numpy_helper.to_array(tensor)
        if values.dtype == np.float32 and values.size >= SMALLEST and not _is_among(values, buffers):
            _replace(graph, tensor, values, axes[tensor.name] if quantize == "int8" else None)
    return bytes(proto.SerializeToString())


def has_quantized_weights(content: bytes) -> bool:
    return b"/stored" in content


def _replace(graph: Any, tensor: Any, values: Any, axis: Optional[int]) -> None:
    """Store the tensor in float16, or with an `axis` in int8. A runtime restores float32 once, as it opens the file."""
    from onnx import TensorProto, helper, numpy_helper

    name = tensor.name
    stored, widened, scale_name = (f"{name}/{part}" for part in ("stored", "widened", "scale"))
    if axis is None:
        tensor.CopyFrom(numpy_helper.from_array(values.astype(np.float16), stored))
    else:
        others = tuple(each for each in range(values.ndim) if each != axis % values.ndim)
        scale = np.maximum(np.abs(values).max(others, keepdims=True) / np.float32(127), np.finfo(np.float32).tiny)
        tensor.CopyFrom(numpy_helper.from_array(np.rint(values / scale).astype(np.int8), stored))
        graph.initializer.append(numpy_helper.from_array(scale, scale_name))
        graph.node.insert(0, helper.make_node("Mul", [widened, scale_name], [name]))
    graph.node.insert(0, helper.make_node("Cast", [stored], [name if axis is None else widened], to=TensorProto.FLOAT))


def _is_among(values: Any, arrays: List[Any]) -> bool:
    """Whether one of the arrays has the same values. The exporter may have renamed and transposed it."""
    return any(
        each.size == values.size and np.array_equal(np.sort(each, None), np.sort(values, None)) for each in arrays
    )

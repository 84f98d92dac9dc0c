"""Converts to LiteRT, with built-in operations only."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import flatbuffers
import numpy as np
import tensorflow as tf
from tensorflow.lite.python import schema_py_generated as lite

from meadow.data.arrays import Array
from meadow.export.source_model import Graph


def to_litert(graph: Graph, quantize: str | None = None, calibration: list[Array] | None = None) -> bytes:
    """Return the LiteRT model. Its inputs and outputs are float32, however the rest is quantized."""
    converter = tf.lite.TFLiteConverter.from_concrete_functions([graph.unscaled().frozen(batch=1)])
    if quantize:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if quantize == "float16":
        converter.target_spec.supported_types = [tf.float16]
    elif quantize == "int8":
        arrays = graph.scaled(calibration or [])
        converter.representative_dataset = lambda: ([each[None] for each in row] for row in zip(*arrays, strict=True))
    content: bytes = converter.convert()
    return content if graph.scale is None else _with_scaling(content, *graph.scale)


@contextmanager
def unrolled(model: Any) -> Iterator[None]:
    """Unroll the model's recurrent layers for the block, since int8 calibration does not see inside a loop."""
    with ExitStack() as stack:
        for layer in model._flatten_layers():
            if isinstance(layer, tf.keras.layers.RNN):
                stack.enter_context(mock.patch.dict(vars(layer), unroll=True))
        yield


def _with_scaling(content: bytes, mean: Array, deviation: Array) -> bytes:
    """Put the scaling in front of a converted model.

    This comes after quantizing, since raw columns differ too much in size for int8, and may overflow float16.
    """
    model = lite.ModelT.InitFromPackedBuf(content)
    graph = model.subgraphs[0]
    scaled = int(graph.inputs[0])
    name, graph.tensors[scaled].name = graph.tensors[scaled].name.decode(), "meadow/scaled"

    def tensor(name: str, values: Array | None = None) -> int:
        model.buffers.append(lite.BufferT(data=None if values is None else np.frombuffer(values.tobytes(), np.uint8)))
        graph.tensors.append(lite.TensorT(shape=[1, *mean.shape], buffer=len(model.buffers) - 1, name=name))
        return len(graph.tensors) - 1

    def operator(code: int, inputs: list[int], output: int) -> Any:
        model.operatorCodes.append(lite.OperatorCodeT(deprecatedBuiltinCode=code, builtinCode=code))
        return lite.OperatorT(opcodeIndex=len(model.operatorCodes) - 1, inputs=inputs, outputs=[output])

    raw, centred = tensor(name), tensor("meadow/centred")
    graph.inputs = [raw]
    graph.operators[:0] = [
        operator(lite.BuiltinOperator.SUB, [raw, tensor("meadow/mean", mean)], centred),
        operator(lite.BuiltinOperator.DIV, [centred, tensor("meadow/deviation", deviation)], scaled),
    ]
    builder = flatbuffers.Builder(len(content))
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())

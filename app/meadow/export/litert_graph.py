"""Adds float32 operations before and after a converted LiteRT model, where quantization does not touch them."""

from typing import Any, List, Sequence

import flatbuffers
import numpy as np
from tensorflow.lite.python import schema_py_generated as lite

OPERATORS = lite.BuiltinOperator


class LiteGraph:
    """A LiteRT model that is open for changes. A tensor is known by its index."""

    def __init__(self, content: bytes) -> None:
        self._size = len(content)
        self._model = lite.ModelT.InitFromObj(lite.Model.GetRootAsModel(content, 0))
        self._graph = self._model.subgraphs[0]
        self._graph.outputs = [int(index) for index in self._graph.outputs]

    def packed(self) -> bytes:
        builder = flatbuffers.Builder(self._size)
        builder.Finish(self._model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())

    def order_outputs(self, names: List[str]) -> None:
        """Put the outputs in the order of their tensors' `names`, which the converter need not keep."""
        found = {self._graph.tensors[index].name.decode(): index for index in self._graph.outputs}
        if sorted(found) == sorted(names):
            self._graph.outputs = [found[name] for name in names]

    def names_until_logarithm(self) -> List[str]:
        """Return the names of what the operations compute, up to and including the first logarithm, if there is one."""
        names: List[str] = []
        for operator in self._graph.operators:
            names += [self._graph.tensors[index].name.decode() for index in operator.outputs]
            if self._model.operatorCodes[operator.opcodeIndex].builtinCode == OPERATORS.LOG:
                return names
        return []

    def name_outputs(self, names: List[str]) -> None:
        for index, name in zip(self._graph.outputs, names):
            self._graph.tensors[index].name = name

    def scale_input(self, mean: Any, deviation: Any) -> None:
        scaled, shape = int(self._graph.inputs[0]), [1, *mean.shape]
        name, self._graph.tensors[scaled].name = self._graph.tensors[scaled].name.decode(), "meadow/scaled"
        raw, centred = self._tensor(name, shape), self._tensor("meadow/centred", shape)
        self._graph.inputs = [raw]
        self._graph.operators[:0] = [
            self._operator(OPERATORS.SUB, [raw, self._constant("mean", mean[None])], centred),
            self._operator(OPERATORS.DIV, [centred, self._constant("deviation", deviation[None])], scaled),
        ]

    def rescale_output(self, place: int, factor: Any, offset: Any) -> None:
        output = self._graph.outputs[place]
        shape = self._graph.tensors[output].shape
        spread = self._append(OPERATORS.MUL, [output, self._constant(f"factor_{place}", factor)], shape)
        shifted = self._append(OPERATORS.ADD, [spread, self._constant(f"offset_{place}", offset)], shape)
        self._graph.outputs[place] = shifted

    def score_reconstruction(self, threshold: float) -> None:
        """Replace the output with its mean squared difference from the input, and whether that exceeds `threshold`."""
        pair = [self._graph.outputs[0], int(self._graph.inputs[0])]
        flat = [1, int(np.prod(self._graph.tensors[pair[1]].shape))]
        shape = self._constant("flat", flat, "int32")
        rows = [self._append(OPERATORS.RESHAPE, [each, shape], flat) for each in pair]
        squares = self._append(OPERATORS.SQUARED_DIFFERENCE, rows, flat)
        score = self._append(OPERATORS.MEAN, [squares, self._constant("axis", [1], "int32")], [1, 1])
        mean = self._graph.operators[-1]
        mean.builtinOptionsType, mean.builtinOptions = lite.BuiltinOptions.ReducerOptions, lite.ReducerOptionsT()
        mean.builtinOptions.keepDims = True
        exceeds = self._append(OPERATORS.GREATER, [score, self._constant("threshold", [threshold])], [1, 1], "bool")
        self._graph.outputs = [score, self._append(OPERATORS.CAST, [exceeds], [1, 1])]

    def _append(self, code: int, inputs: List[int], shape: Sequence[int], dtype: str = "float32") -> int:
        """Add an operation at the end, and return its output."""
        output = self._tensor(f"meadow/{len(self._graph.tensors)}", shape, dtype)
        self._graph.operators.append(self._operator(code, inputs, output))
        return output

    def _constant(self, name: str, values: Any, dtype: str = "float32") -> int:
        array = np.atleast_1d(np.asarray(values, dtype))
        index = self._tensor(f"meadow/{name}", array.shape, dtype)
        self._model.buffers[-1].data = np.frombuffer(array.tobytes(), np.uint8)
        return index

    # TensorFlow 2.6's classes take no arguments, so these two set each field in turn.

    def _tensor(self, name: str, shape: Sequence[int], dtype: str = "float32") -> int:
        tensor = lite.TensorT()
        tensor.name, tensor.shape, tensor.type = name, list(shape), getattr(lite.TensorType, dtype.upper())
        tensor.buffer = len(self._model.buffers)
        self._model.buffers.append(lite.BufferT())
        self._graph.tensors.append(tensor)
        return len(self._graph.tensors) - 1

    def _operator(self, code: int, inputs: List[int], output: int) -> Any:
        kind, operator = lite.OperatorCodeT(), lite.OperatorT()
        kind.deprecatedBuiltinCode = kind.builtinCode = code
        operator.opcodeIndex, operator.inputs, operator.outputs = len(self._model.operatorCodes), inputs, [output]
        self._model.operatorCodes.append(kind)
        return operator

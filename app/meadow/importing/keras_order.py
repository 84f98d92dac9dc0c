"""Finds the order in which a source with channels first would hold the values that reach a Keras layer.

It follows TensorFlow's graph back from the layer, so a Reshape or a subclassed model's own code counts as a Flatten.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from meadow.data.arrays import Array

RESHAPES = ("Reshape", "Squeeze", "ExpandDims")
MIXERS = ("MatMul", "BatchMatMulV2", "Einsum", "While", "StatelessWhile", "GatherV2", "ResourceGather")
REDUCTIONS = ("Mean", "Max", "Min", "Sum")


class Order(NamedTuple):
    places: Array  # the source's index for each value of a row
    flattened: list[int]


class Orders:
    def __init__(self, inputs: list[Any], convolved: list[Any], mixed: list[Any]) -> None:
        """`convolved` have channels last where the source has them first. `mixed` are laid out as in the source."""
        self._axes: dict[str, int | None] = {each.name: None for each in mixed}
        self._axes |= {each.name: len(each.shape) - 1 for each in convolved}
        self._orders: dict[str, Order | None] = {each.name: None for each in mixed}
        self._from_data = {each.name for each in inputs}
        for operation in inputs[0].graph.get_operations():  # each comes after its inputs
            if operation.type not in ("Shape", "Size") and self._data_inputs(operation):
                self._from_data.update(each.name for each in operation.outputs)
                for tensor in operation.outputs:
                    if tensor.shape.rank == 2 and tensor.name not in self._orders:
                        self._orders[tensor.name] = self._order(tensor)
                    elif (tensor.shape.rank or 0) > 2 and tensor.name not in self._axes:
                        self._axes[tensor.name] = self._channel_axis(tensor)

    def of(self, tensor: Any) -> Order | None:
        """Return the order of a batch of rows, or None if it is the source's own."""
        order = self._orders.get(tensor.name)
        return None if order is None or np.array_equal(order.places, np.arange(len(order.places))) else order

    def was_flattened_as_it_is(self, tensor: Any) -> bool:
        """Whether the rows come from several axes, of which none is known to be channels."""
        order = self._orders.get(tensor.name)
        return order is not None and not order.flattened

    def comes_from_rows(self, tensor: Any) -> bool:
        """Whether the tensor is a dense layer's output that was reshaped to an image, as in a decoder."""
        while self._axes.get(tensor.name) is None and (inputs := self._data_inputs(tensor.op)):
            if tensor.op.type == "Reshape" and inputs[0].shape.rank == 2:
                return self._is_mixed(inputs[0]) and _has_several_axes(tensor)
            tensor = inputs[0]
        return False

    def _is_mixed(self, tensor: Any) -> bool:
        while tensor.op.type not in MIXERS and (inputs := self._data_inputs(tensor.op)):
            tensor = inputs[0]
        return tensor.op.type in MIXERS

    def _data_inputs(self, operation: Any) -> list[Any]:
        return [each for each in operation.inputs if each.name in self._from_data]

    def _order(self, tensor: Any) -> Order | None:
        operation, inputs = tensor.op, self._data_inputs(tensor.op)
        if operation.type in (*MIXERS, *REDUCTIONS) or None in tensor.shape[1:]:
            return None
        if operation.type == "Reshape" and (inputs[0].shape.rank or 0) > 2:
            return self._flattened(inputs[0])
        orders = [self._orders.get(each.name) for each in inputs]
        if operation.type == "ConcatV2" and any(orders):
            places: list[int] = []
            for part in operation.inputs[:-1]:
                order = self._orders.get(part.name)
                places += list(len(places) + (order.places if order else np.arange(part.shape[1])))
            return Order(np.array(places), max((each.flattened for each in orders if each), key=len))
        return next((each for each in orders if each and len(each.places) == tensor.shape[1]), None)

    def _flattened(self, tensor: Any) -> Order | None:
        shape, axis = tensor.shape[1:].as_list(), self._axes.get(tensor.name)
        if None in shape or not _has_several_axes(tensor):
            return None
        places = np.arange(math.prod(shape))
        if axis is None:
            return Order(places, [])
        others = [size for at, size in enumerate(shape, 1) if at != axis]
        return Order(np.moveaxis(places.reshape(shape[axis - 1], *others), 0, axis - 1).ravel(), shape)

    def _channel_axis(self, tensor: Any) -> int | None:
        operation, rank = tensor.op, tensor.shape.rank
        known = [(each, axis) for each in self._data_inputs(operation) if (axis := self._axes.get(each.name))]
        if operation.type in MIXERS or not known:
            return None
        given, axis = known[0]
        if operation.type == "Transpose":
            axes = tf.get_static_value(operation.inputs[1])
            return None if axes is None else list(axes % rank).index(axis)
        if operation.type in RESHAPES or given.shape.rank != rank:
            stays_last = axis == given.shape.rank - 1 and given.shape[-1] == tensor.shape[-1]
            return rank - 1 if stays_last else None
        return axis


def _has_several_axes(tensor: Any) -> bool:
    return sum(size != 1 for size in tensor.shape[1:]) > 1

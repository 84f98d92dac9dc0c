"""Chooses the tensors to cache, and estimates whether caching them gains anything."""

from typing import Any, Container, Dict, Iterable, List, NamedTuple, Sequence, Set

import tensorflow as tf

from meadow.trainer.tensorflow.front.graph import StepGraph
from meadow.trainer.tensorflow.front.operations import called_functions

PRODUCTS = ("Conv", "DepthwiseConv", "MatMul", "BatchMatMul", "Einsum")  # how the costly operations' types begin
USES_IN_A_CALL = 20  # a guess of how often a loop or a tf.function uses each weight
LOOK_BACK = 8  # operations before the cut, in search of smaller tensors


class Cut(NamedTuple):
    """Tensors of the first of the graphs."""

    features: List[Any]
    sized: List[Any]  # the rest of the model needs only their shapes


class Cost(NamedTuple):
    """Multiplications for one example."""

    frozen: int
    total: int


def choose_cut(graphs: Sequence[StepGraph]) -> Cut:
    """Return the last tensors that are fixed and alike in all the steps, or earlier ones that take less room."""
    first, storable = graphs[0], [graph.storable() for graph in graphs]
    common = {key: tensor for key, tensor in storable[0].items() if all(key in each for each in storable)}
    needed = {need.hash for graph in graphs for need in graph.needs(common, common) if not need.is_shape}
    chosen = _smaller(first, common, needed)
    sized = {need.hash for graph in graphs for need in graph.needs(chosen, common)}
    return Cut([common[key] for key in sorted(chosen)], [common[key] for key in sorted(sized - chosen)])


def _smaller(graph: StepGraph, common: Dict[bytes, Any], chosen: Set[bytes]) -> Set[bytes]:
    """Put a tensor's sources in its place, where they are smaller and it is cheap, as with padding or upsampling."""

    def sources(key: bytes) -> Set[bytes]:
        tensor = common[key]
        if tensor.name in graph.input_names:
            return {key}
        return {need.hash for need in graph.needs(common, common, [tensor.op]) if not need.is_shape}

    for key in sorted(chosen):
        earlier, others = {key}, chosen - {key}
        for _ in range(LOOK_BACK):
            earlier = {source for each in earlier for source in sources(each)} - others
            is_smaller = values_of(common[each] for each in earlier) < values_of([common[key]])
            if is_smaller and not cost_of(graph, ancestors(graph, [common[key]], others | earlier)).total:
                return _smaller(graph, common, others | earlier)
    return chosen


def values_of(tensors: Iterable[Any]) -> int:
    return sum(each.shape[1:].num_elements() for each in tensors)


def ancestors(graph: StepGraph, tensors: Iterable[Any], given: Container[bytes] = ()) -> List[Any]:
    """Return the operations that compute the `tensors` from the inputs and the `given` tensors, in order."""
    waiting, seen = list(tensors), set()
    while waiting:
        tensor = waiting.pop()
        is_given = tensor.name in graph.input_names or graph.hashes.get(tensor.name) in given
        if tensor.op.name not in seen and not is_given:
            seen.add(tensor.op.name)
            waiting += tensor.op.inputs
    return [each for each in graph.graph.get_operations() if each.name in seen]


def cost_of(graph: StepGraph, operations: Iterable[Any]) -> Cost:
    """Estimate the cost: each weight is multiplied once for each position of the output."""
    frozen = total = 0
    for operation in operations:
        if operation.type.startswith(PRODUCTS) or any(called_functions(operation.node_def)):
            shapes = [each.shape[1:-1] for each in operation.outputs if each.shape.rank and each.shape[0] is None]
            least = 1 if operation.type.startswith(PRODUCTS) else USES_IN_A_CALL
            positions = max([least, *(shape.num_elements() or 1 for shape in shapes)])
            for tensor in operation.inputs:
                weight = graph.weight(tensor)
                shape = tf.TensorShape(weight.variable.shape if weight else tensor.shape)
                size = shape.num_elements() if shape.is_fully_defined() and shape.rank > 1 else 0
                total += size * positions
                frozen += size * positions * (weight.kind == "frozen" if weight else tensor.name in graph.hashes)
    return Cost(frozen, total)

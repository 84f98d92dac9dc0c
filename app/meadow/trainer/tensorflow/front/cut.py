"""Chooses the tensors to cache, and estimates whether caching them gains anything."""

from typing import Any, Dict, Iterable, List, NamedTuple, Sequence, Set

import numpy as np

from meadow.trainer.tensorflow.front.graph import StepGraph
from meadow.trainer.tensorflow.front.operations import called_functions

PRODUCTS = ("Conv", "DepthwiseConv", "MatMul", "BatchMatMul", "Einsum")  # how the costly operations' types begin
LOOP_STEPS = 20  # a guess, for a recurrent layer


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
    for key in sorted(chosen):
        tensor = common[key]
        if tensor.name not in graph.input_names and not cost_of(graph, [tensor.op]).total:
            sources = {need.hash for need in graph.needs(common, common, [tensor.op]) if not need.is_shape}
            if values_of(common[each] for each in sources - chosen) < values_of([tensor]):
                return _smaller(graph, common, (chosen | sources) - {key})
    return chosen


def values_of(tensors: Iterable[Any]) -> int:
    return sum(each.shape[1:].num_elements() for each in tensors)


def ancestors(graph: StepGraph, tensors: Iterable[Any]) -> List[Any]:
    """Return the operations that compute the `tensors` from the inputs, in the graph's order."""
    waiting, seen = list(tensors), set()
    while waiting:
        tensor = waiting.pop()
        if tensor.op.name not in seen and tensor.name not in graph.input_names:
            seen.add(tensor.op.name)
            waiting += tensor.op.inputs
    return [each for each in graph.graph.get_operations() if each.name in seen]


def cost_of(graph: StepGraph, operations: Iterable[Any]) -> Cost:
    """Estimate the cost: each weight is multiplied once for each position of the output."""
    frozen = total = 0
    for operation in operations:
        if operation.type.startswith(PRODUCTS) or any(called_functions(operation.node_def)):
            shapes = [each.shape[1:-1] for each in operation.outputs if each.shape.rank and each.shape[0] is None]
            steps = LOOP_STEPS if "While" in operation.type else 1
            positions = max([steps, *(shape.num_elements() or 1 for shape in shapes)])
            for tensor in operation.inputs:
                weight = graph.weight(tensor)
                size = int(np.prod(tuple(weight.variable.shape))) if weight else tensor.shape.num_elements() or 0
                total += size * positions
                frozen += size * positions * (weight.kind == "frozen" if weight else tensor.name in graph.hashes)
    return Cost(frozen, total)

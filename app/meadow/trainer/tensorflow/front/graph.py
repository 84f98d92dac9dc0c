"""Finds the tensors of a traced step that follow from the model's inputs and its frozen weights alone.

Each gets a hash of all that it is computed from. Equal hashes mean equal values, in any trace and any run. Since this
looks at operations and not at layers, it holds for nested, shared and subclassed layers, masks and a user's own step.
"""

from typing import Any, Container, Dict, Iterable, List, NamedTuple, Optional, Sequence, Set

import tensorflow as tf

from meadow.trainer.front.base import digest
from meadow.trainer.tensorflow.front.operations import READS, STATEFUL, Operations, called_functions
from meadow.trainer.tensorflow.front.variables import Variables
from meadow.trainer.tensorflow.weights import Tensor

MIXES, VARIABLE = "mixes", "variable"


class Cause(NamedTuple):
    """Why a tensor is not fixed."""

    kind: str
    operation: Any


class Need(NamedTuple):
    """The input at `place` of an operation is a fixed tensor, or only that tensor's shape."""

    operation: Any
    place: int
    tensor: Any
    hash: bytes
    is_shape: bool


class StepGraph:
    """Its dictionaries are by a tensor's name."""

    def __init__(self, graph: Any, inputs: Sequence[Sequence[Any]], outputs: Any, variables: Variables) -> None:
        """`inputs` has the model's input tensors on each replica."""
        self.graph, self.inputs, self._variables = graph, inputs, variables
        self._outputs = [each for each in tf.nest.flatten(outputs) if isinstance(each, tf.Tensor)]
        self._operations = Operations(graph)
        self.captured = {inside.name: outside for outside, inside in graph.captures}
        self.hashes: Dict[str, bytes] = {}  # of the fixed tensors
        self.causes: Dict[str, Cause] = {}  # of the others
        self.replicas: Dict[str, int] = {}  # of the fixed tensors that depend on the inputs' values
        self._effects: List[Any] = []  # the operations that must run, such as updates
        for replica, tensors in enumerate(inputs):
            for place, tensor in enumerate(tensors):
                self.hashes[tensor.name] = digest("input", place, tensor.shape.as_list(), tensor.dtype.name)
                self.replicas[tensor.name] = replica
        self.input_names = set(self.hashes)
        for operation in graph.get_operations():
            if not any(each.name in self.input_names for each in operation.outputs):
                self._look_at(operation)

    def weight(self, tensor: Any) -> Optional[Tensor]:
        """Return the model's weight of which `tensor` is the handle."""
        return self._variables.of(self.captured.get(tensor.name))

    def is_storable(self, tensor: Any) -> bool:
        """Whether the tensor is fixed, and looks like a row of numbers for each example."""
        shape, kind = tensor.shape, tensor.dtype
        has_rows = bool(shape.rank) and shape[0] is None and bool(shape[1:].num_elements())
        return tensor.name in self.replicas and has_rows and (kind.is_floating or kind.is_integer or kind.is_bool)

    def storable(self) -> Dict[bytes, Any]:
        """Return the first replica's storable tensors, by hash. Of several copies, it has the first."""
        tensors = [self.graph.get_tensor_by_name(name) for name, replica in self.replicas.items() if not replica]
        return {self.hashes[each.name]: each for each in reversed(tensors) if self.is_storable(each)}

    def needs(
        self, given: Container[bytes], sized: Container[bytes], operations: Optional[Iterable[Any]] = None
    ) -> List[Need]:
        """Walk back from the step's results, or from `operations`, and return each place where the walk ends.

        It ends at a `given` tensor, at the shape of a `sized` one, and at the model's inputs.
        """
        waiting = [*self._effects, *(each.op for each in self._outputs)] if operations is None else list(operations)
        seen: Set[str] = set()
        needs = []
        while waiting:
            operation = waiting.pop()
            if operation.name in seen:
                continue
            seen.add(operation.name)
            for place, tensor in enumerate(operation.inputs):
                if self.hashes.get(tensor.name) in given or tensor.name in self.input_names:
                    needs.append(Need(operation, place, tensor, self.hashes[tensor.name], False))
                elif tensor.op.type == "Shape" and self.hashes.get(tensor.op.inputs[0].name) in sized:
                    needs.append(
                        Need(operation, place, tensor.op.inputs[0], self.hashes[tensor.op.inputs[0].name], True)
                    )
                else:
                    waiting.append(tensor.op)
        return needs

    def _look_at(self, operation: Any) -> None:
        node, sources = operation.node_def, [each.name for each in operation.inputs]
        impurity = self._operations.impurity(node)
        if impurity:
            self._effects.append(operation)
        causes = [self.causes[name] for name in sources if name in self.causes]
        if any(name not in self.hashes and name not in self.causes for name in sources):
            causes.append(Cause(STATEFUL, operation))  # a loop's gradient gives the loop inputs that come after it
        replicas = {self.replicas[name] for name in sources if name in self.replicas}
        if impurity or causes or len(replicas) > 1:
            cause = Cause(impurity, operation) if impurity else causes[0] if causes else Cause(MIXES, operation)
            self.causes.update({each.name: cause for each in operation.outputs})
        elif operation.type == "Placeholder":
            self._look_at_capture(operation.outputs[0])
        else:
            hashed = digest(self._operations.hash(node), *(self.hashes[name] for name in sources))
            has_values = replicas and operation.type not in ("Shape", "ShapeN", "Size", "Rank")
            for index, tensor in enumerate(operation.outputs):
                if has_values and tensor.shape.is_fully_defined() and tensor.dtype != tf.variant:  # no batch axis
                    self.causes[tensor.name] = Cause(MIXES, operation)
                else:
                    is_copy = operation.type == "Identity"  # as Keras 2 adds in reading a mirrored variable
                    self.hashes[tensor.name] = self.hashes[sources[0]] if is_copy else digest(hashed, index)
                    self.replicas.update({tensor.name: min(replicas)} if has_values else {})

    def _look_at_capture(self, tensor: Any) -> None:
        value, weight = self.captured.get(tensor.name), self.weight(tensor)
        if weight and weight.kind == "frozen" and all(map(self._only_reads, tensor.consumers())):
            self.hashes[tensor.name] = self._variables.hash(weight)
        elif value is not None and tensor.dtype not in (tf.resource, tf.variant, tf.string):
            self.hashes[tensor.name] = digest(value.numpy())
        else:
            self.causes[tensor.name] = Cause(VARIABLE, tensor.op)

    def _only_reads(self, operation: Any) -> bool:
        node = operation.node_def
        return operation.type in READS or (any(called_functions(node)) and not self._operations.impurity(node))

"""What one TensorFlow operation is: whether its result follows from its inputs alone, and a hash of what it does."""

from typing import Any, Dict, Iterator, List, Optional

from tensorflow.python.framework import op_def_registry

from meadow.trainer.front.base import digest

READS = ("ReadVariableOp", "ResourceGather", "ResourceGatherNd", "VariableShape")
RANDOM, PYTHON, STATEFUL = "random", "python", "stateful"


class Operations:
    """Looks at the nodes of one graph, and into the functions that they call, such as a loop's body."""

    def __init__(self, graph: Any) -> None:
        self._graph = graph
        self._functions: Dict[str, Any] = {}

    def impurity(self, node: Any) -> Optional[str]:
        """Return why the node's result does not follow from its inputs and the variables that it reads, if so."""
        called = list(called_functions(node))
        if called:
            found = {self.impurity(each) for name in called for each in self._function(name).node_def}
            return next((kind for kind in (RANDOM, PYTHON, STATEFUL) if kind in found), None)
        if "Random" in node.op or node.op.startswith("Stateless") or node.op in ("TruncatedNormal", "Multinomial"):
            return RANDOM
        if "PyFunc" in node.op:
            return PYTHON
        known = op_def_registry.get(node.op)
        return STATEFUL if known is None or (known.is_stateful and node.op not in READS) else None

    def hash(self, node: Any) -> bytes:
        """Hash the node's type and attributes. Names are left out, since they differ from one trace to the next."""
        attributes = [(name, node.attr[name]) for name in sorted(node.attr) if _is_meaningful(name)]
        return digest(node.op, *(part for name, value in attributes for part in (name, self._hash_of_value(value))))

    def _hash_of_value(self, value: Any) -> bytes:
        names = _functions_in(value)
        return digest(*map(self._hash_of_function, names)) if names else bytes(value.SerializeToString())

    def _hash_of_function(self, name: str) -> bytes:
        function = self._function(name)
        places = {each.name: at for at, each in enumerate([*function.signature.input_arg, *function.node_def])}

        def by_place(sources: Any) -> List[Any]:
            split = (source.partition(":") for source in sources if not source.startswith("^"))
            return [(places[node], output) for node, _, output in split]

        nodes = [digest(self.hash(node), by_place(node.input)) for node in function.node_def]
        return digest(*nodes, by_place(function.ret[each.name] for each in function.signature.output_arg))

    def _function(self, name: str) -> Any:
        if not self._functions:
            self._functions = {each.signature.name: each for each in self._graph.as_graph_def().library.function}
        return self._functions[name]


def called_functions(node: Any) -> Iterator[str]:
    for value in node.attr.values():
        yield from _functions_in(value)


def _functions_in(value: Any) -> List[str]:
    return [value.func.name] if value.HasField("func") else [each.name for each in value.list.func]


def _is_meaningful(attribute: str) -> bool:
    """TensorFlow's own notes begin with an underscore. A `config_proto` holds the process's threads and GPUs."""
    return not attribute.startswith("_") and attribute != "config_proto"

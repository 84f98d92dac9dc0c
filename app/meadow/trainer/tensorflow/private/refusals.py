"""Refuses a model that would void the privacy guarantee, or that per-example gradients would train wrongly."""

from contextlib import ExitStack
from typing import Any, Callable, Iterator, List, Optional, Tuple

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import auto_control_deps_utils, op_def_registry

from meadow.trainer.errors import Refusal
from meadow.trainer.inputs import Inputs
from meadow.trainer.tensorflow.patching import replaced
from meadow.trainer.tensorflow.private.example_seeds import drawing_from
from meadow.trainer.tensorflow.step_wrappers import is_overridden
from meadow.trainer.tensorflow.weights import leaf_layers

# The operations that TensorFlow calls stateful, and that carry nothing from one example to the next.
HARMLESS = {
    *("ReadVariableOp", "ResourceGather", "ResourceGatherNd", "VariableShape", "VarIsInitializedOp"),
    *("If", "Case", "While", "StatefulPartitionedCall", "Assert", "CheckNumerics", "CheckNumericsV2", "PrintV2"),
    *("LookupTableFindV2", "LookupTableSizeV2", "StatelessRandomGetKeyCounter", "StatelessRandomGetAlg"),
    "StatelessRandomGetKeyCounterAlg",
    *("CudnnRNN", "CudnnRNNV3", "CudnnRNNBackprop", "CudnnRNNBackpropV3"),
}
PYTHON_CALLS = ("PyFunc", "PyFuncStateless", "EagerPyFunc")
TRIAL_BATCH = 8


def require_plain_training(model: Any) -> None:
    if is_overridden(model, "train_step"):
        raise Refusal(
            "privacy must clip each example's gradient, and the model's own train_step hides them",
            "Remove train_step. Put a loss of your own in compile(loss=...), or in a layer's add_loss.",
        )
    for layer in model._flatten_layers(include_self=False):
        if isinstance(layer, tf.keras.layers.RNN) and layer.stateful:
            problem = f"{_named(layer)} is stateful, so one example would change the next one's gradient"
            raise Refusal(f"{problem}, which privacy does not allow", "Remove stateful=True.")


def require_no_state(graph: Any, model: Any) -> None:
    """Raise Refusal if computing an example's gradient changes anything, or does what cannot be checked."""
    for node in _nodes_of(graph):
        if node.op in PYTHON_CALLS:
            problem = f"{node.name} calls Python code in training, which privacy cannot check for state"
            raise Refusal(problem, "Write it with TensorFlow's operations, in place of py_function or numpy_function.")
        if node.op in HARMLESS or not getattr(op_def_registry.get(node.op), "is_stateful", False):
            continue
        if "Random" in node.op:
            problem = f"{node.name} draws random numbers with {node.op}, which privacy cannot seed for each example"
            raise Refusal(problem, "Draw them with tf.random.uniform or tf.random.normal.")
        raise _changes_state(_changed_layer(graph, model), f"{node.name} ({node.op})")


def _nodes_of(graph: Any) -> List[Any]:
    """Return the graph's operations, with those of its loops, branches and functions."""
    whole = graph.as_graph_def()
    return [*whole.node, *(node for function in whole.library.function for node in function.node_def)]


def require_separate_examples(model: Any, inputs: Inputs) -> None:
    """Raise Refusal if an example's output depends on the rest of its batch. It would train in a batch of one."""
    random = np.random.RandomState(0)
    ours = [random.randint(2, size=(TRIAL_BATCH, *form["shape"])).astype("float32") for form in inputs.forms]
    others = [np.concatenate([each[:1], np.zeros_like(each[1:])]) for each in ours]
    for seed in range(3):  # an augmentation may mix only some batches
        first, second = (list(_first_rows(model, inputs.arranged(batch), seed)) for batch in (ours, others))
        differing = [layer for (layer, a), (_, b) in zip(first, second) if not np.allclose(a, b, 1e-3, 1e-5, True)]
        if any(layer is model for layer in differing):
            raise Refusal(
                f"{_named(differing[0])} mixes the examples of a batch, and privacy must train on each alone",
                "Remove it, or make it work on each example separately, as LayerNormalization does.",
            )


def _first_rows(model: Any, batch: Any, seed: int) -> Iterator[Tuple[Any, Any]]:
    """Yield each layer in the order of its calls, and then the model, with its output for the first example."""
    calls: List[Tuple[Any, Any]] = []

    def watched(layer: Any, call: Callable[..., Any]) -> Callable[..., Any]:
        def watch(*arguments: Any, **options: Any) -> Any:
            output = call(*arguments, **options)
            calls.extend([(layer, output)] if tf.executing_eagerly() else [])
            return output

        return watch

    with ExitStack() as stack:
        stack.enter_context(drawing_from(tf.constant([seed, seed], "int64")))
        for layer in leaf_layers(model):
            stack.enter_context(replaced(vars(layer), {"call": watched(layer, layer.call)}))
        outputs = model(tf.nest.map_structure(tf.constant, batch), training=True)
    for layer, output in [*calls, (model, outputs)]:
        for each in tf.nest.flatten(output):
            if isinstance(each, tf.Tensor) and each.dtype.is_floating and list(each.shape[:1]) == [TRIAL_BATCH]:
                yield layer, np.asarray(each[0], "float32")


def _changed_layer(graph: Any, model: Any) -> Optional[Any]:
    """Return the innermost layer that holds a variable which the graph writes to."""
    writes = (auto_control_deps_utils.get_read_write_resource_inputs(each)[1] for each in graph.get_operations())
    inner = {id(tensor) for tensors in writes for tensor in tensors}
    handles = {id(outer) for outer, placeholder in graph.captures if id(placeholder) in inner}
    holders = [
        layer
        for layer in [*leaf_layers(model), model]
        if any(id(getattr(each, "handle", None)) in handles for each in layer.variables)
    ]
    return holders[0] if holders else None


def _changes_state(layer: Optional[Any], operation: str) -> Refusal:
    if "BatchNormalization" in type(layer).__name__:
        return Refusal(
            f"{_named(layer)} mixes examples, and its statistics would leave the device without noise",
            "Use LayerNormalization or GroupNormalization. In a pretrained model, set that layer's trainable to False.",
        )
    return Refusal(
        f"{_named(layer) if layer else operation} changes state in training, which privacy can neither clip nor noise",
        "Remove that update, or make the value a trainable weight.",
    )


def _named(layer: Any) -> str:
    kind = "model" if isinstance(layer, tf.keras.Model) else "layer"
    return f"the {kind} {layer.name!r} ({type(layer).__name__})"

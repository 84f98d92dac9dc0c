"""Records what goes into and comes out of each layer while a model runs."""

from collections import Counter
from contextlib import ExitStack
from typing import Any, Callable, Dict, List, NamedTuple, Tuple
from unittest import mock

import tensorflow as tf

from meadow.trainer.tensorflow.weights import leaf_layers


class Call(NamedTuple):
    key: Tuple[int, int]  # the layer's place in the model, and how often it had been called before
    layer: Any
    arguments: Tuple[Any, ...]
    options: Dict[str, Any]
    output: Any  # the first output, where there are several

    @property
    def tensors(self) -> List[Any]:
        return [each for each in tf.nest.flatten([self.arguments, self.options]) if tf.is_tensor(each)]


def record_calls(model: Any, run: Callable[[], object]) -> List[Call]:
    """Call `run`, eagerly or while tracing, and return the model's layer calls in the order in which they happen."""
    calls: List[Call] = []
    counts: Dict[int, int] = Counter()
    outermost = tf.compat.v1.get_default_graph()

    def watched(place: int, layer: Any) -> Callable[..., Any]:
        call = layer.call

        def watch(*arguments: Any, **options: Any) -> Any:
            output = call(*arguments, **options)
            first = tf.nest.flatten(output)[0]
            if tf.is_tensor(first) and tf.compat.v1.get_default_graph() is outermost:  # not in a loop's body
                calls.append(Call((place, counts[place]), layer, arguments, options, first))
                counts[place] += 1
            return output

        return watch

    with ExitStack() as stack:
        for place, layer in enumerate(leaf_layers(model)):
            stack.enter_context(mock.patch.dict(vars(layer), call=watched(place, layer)))  # Keras tracks setattr
        run()
    return calls

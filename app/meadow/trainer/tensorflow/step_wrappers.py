"""Changes what a model's `train_step` or `test_step` is given, and finds by tracing what a step of the user's takes."""

from typing import Any, Callable, Optional

import tensorflow as tf

from meadow.trainer.errors import Refusal

STEPS = ("train_step", "test_step")


def is_overridden(model: Any, method: str) -> bool:
    return getattr(type(model), method, None) is not getattr(tf.keras.Model, method, None)


def wrap(model: Any, method: str, wrapper: Callable[..., Any]) -> None:
    """Make the model's `method` call `wrapper(original, *arguments)`. It goes in `vars`, as Keras tracks `setattr`."""
    original = getattr(model, method)
    vars(model)[method] = lambda *arguments: wrapper(original, *arguments)


def trial_graph(step: Callable[..., Any], *arrays: Any) -> Optional[Any]:
    """Return the graph of `step(*arrays)`, with any `tf.function` inlined, or None if it fails. Nothing is run."""
    signature = tf.nest.map_structure(lambda each: tf.TensorSpec((None, *each.shape[1:]), each.dtype), arrays)
    function = tf.function(lambda *given: tf.distribute.get_strategy().run(step, given))
    was_eager = tf.config.functions_run_eagerly()
    tf.config.run_functions_eagerly(True)
    try:
        return function.get_concrete_function(*signature).graph
    except Refusal:
        raise
    except Exception:  # the user's code may raise anything
        return None
    finally:
        tf.config.run_functions_eagerly(was_eager)

"""Makes dropout and augmentation a function of one example's own seed.

With a stream that examples share, one more example would shift the draws of all that follow, and change their
gradients too. `tf.vectorized_map` would also give every example the same draw.
"""

from contextlib import ExitStack, contextmanager
from itertools import count
from typing import Any, Callable, Dict, Iterator
from unittest import mock

import tensorflow as tf
from tensorflow.python.ops import gen_random_ops, gen_stateful_random_ops


@contextmanager
def drawing_from(seed: Any) -> Iterator[None]:
    """Replace the stateful random operations within the block. `seed` is a pair of int64."""
    draws = count(1)

    def fresh() -> Any:
        return tf.bitwise.bitwise_xor(seed, tf.constant([next(draws), 0], "int64"))

    def generator_state(*_: Any, **__: Any) -> Any:
        pair = fresh()
        return tf.stack([tf.constant(0, "int64"), pair[1], pair[0]])  # Philox's counter in two words, and its key

    patches = [(gen_random_ops, name, draw) for name, draw in _stateless(fresh).items()]
    patches.append((gen_stateful_random_ops, "rng_read_and_skip", generator_state))
    if hasattr(tf.keras, "ops"):  # Keras 3
        patches.append((tf.keras.random.SeedGenerator, "next", lambda own, **_: tf.cast(fresh(), own.state.dtype)))
    with ExitStack() as stack:
        for holder, name, draw in patches:
            stack.enter_context(mock.patch.object(holder, name, tf.autograph.experimental.do_not_convert(draw)))
        yield


def _stateless(fresh: Callable[[], Any]) -> Dict[str, Callable[..., Any]]:
    random = tf.random

    def whole_numbers(shape: Any, minval: Any, maxval: Any, **_: Any) -> Any:
        return random.stateless_uniform(shape, fresh(), minval, maxval, minval.dtype)

    def shuffle(value: Any, **_: Any) -> Any:
        return tf.gather(value, tf.argsort(random.stateless_uniform(tf.shape(value)[:1], fresh())))

    def categorical(logits: Any, samples: Any, output_dtype: Any = None, **_: Any) -> Any:
        return random.stateless_categorical(logits, samples, fresh(), output_dtype or "int64")

    def floats(draw: Callable[..., Any]) -> Callable[..., Any]:
        return lambda shape, dtype, **_: draw(shape, fresh(), dtype=dtype)

    return {
        "random_uniform": floats(random.stateless_uniform),
        "random_standard_normal": floats(random.stateless_normal),
        "truncated_normal": floats(random.stateless_truncated_normal),
        "random_uniform_int": whole_numbers,
        "random_shuffle": shuffle,
        "multinomial": categorical,
    }

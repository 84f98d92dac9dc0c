"""Makes dropout and noise start from a given seed each round, without tracing the model again."""

import threading
from contextlib import ExitStack, contextmanager
from typing import Any, Callable, Iterator, Optional
from unittest import mock

import numpy as np
import tensorflow as tf
from tensorflow.python.ops import gen_random_ops, gen_stateless_random_ops_v2

from meadow.trainer.tensorflow.replicas import Share

STATEFUL = {"random_uniform": tf.random.stateless_uniform, "random_standard_normal": tf.random.stateless_normal}
STATELESS = ("stateless_random_uniform_v2", "stateless_random_normal_v2")


class Randomness:
    def __init__(self, model: Any) -> None:
        self._state = tf.Variable([0, 0], dtype="int64", trainable=False)  # the seed, and the number of steps
        # Keras 3 keeps a seed variable in each random layer.
        self._layer_seeds = [variable for variable in model.variables if "seed_generator_state" in variable.name]
        self._replica = threading.local()  # each replica is traced in a thread of its own

    def reseed(self, seeds: Any) -> None:
        """Set every random state from `seeds`, which `seeds_from` returns."""
        for number, variable in enumerate([self._state, *self._layer_seeds]):
            variable.assign(tf.cast(tf.stack([seeds[number], 0]), variable.dtype))

    def seeds_from(self, seed: int) -> Any:
        return np.array([seed, *np.random.RandomState(seed).randint(2**31, size=len(self._layer_seeds))], "int64")

    def next_step(self) -> Any:
        return tf.identity(self._state.assign_add([0, 1]))

    def begin(self, step: Any, share: Optional[Share]) -> None:
        self._replica.step, self._replica.share, self._replica.draws = step, share, 0

    @contextmanager
    def while_tracing(self) -> Iterator[None]:
        """Make each `tf.random` draw a function of our seed and step.

        Keras 2 and users' own layers draw from operations whose seed is fixed in the graph and whose state
        nothing can set, so a resumed run would drop other units than an undisturbed one.
        """
        with ExitStack() as stack:
            for name, stateless in STATEFUL.items():
                stack.enter_context(mock.patch.object(gen_random_ops, name, self._seeded(stateless)))
            for name in STATELESS:
                draw = self._of_whole_batch(getattr(gen_stateless_random_ops_v2, name))
                stack.enter_context(mock.patch.object(gen_stateless_random_ops_v2, name, draw))
            yield

    def _seeded(self, stateless: Callable[..., Any]) -> Callable[..., Any]:
        def draw(shape: Any, dtype: Any, **_: Any) -> Any:
            self._replica.draws += 1
            return stateless(shape, tf.add(self._replica.step, [self._replica.draws << 32, 0]), dtype=dtype)

        return draw

    def _of_whole_batch(self, draw: Callable[..., Any]) -> Callable[..., Any]:
        """Wrap `draw` so that a replica draws for the whole batch and keeps its rows. Else all drop the same units."""

        def draw_share(shape: Any, *arguments: Any, **options: Any) -> Any:
            share, sizes = getattr(self._replica, "share", None), tf.convert_to_tensor(shape)
            if share is None or not sizes.shape[0]:
                return draw(shape, *arguments, **options)
            sizes = tf.cast(sizes, "int32")
            is_by_example = sizes[0] == share.size
            start, rows = tf.where(is_by_example, share.start, 0), tf.where(is_by_example, share.batch_size, sizes[0])
            values = draw(tf.concat([[rows], sizes[1:]], 0), *arguments, **options)
            return tf.reshape(values[start : start + sizes[0]], shape)

        return draw_share

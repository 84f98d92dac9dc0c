"""Makes dropout and noise start from a given seed each round, without tracing the model again."""

from contextlib import contextmanager
from typing import Any, Iterator

import numpy as np
import tensorflow as tf
from tensorflow.python.ops import gen_random_ops


class Randomness:
    def __init__(self, model: Any) -> None:
        self._generator = tf.random.Generator.from_seed(0)
        # Keras 3 keeps a seed variable in each random layer.
        self._layer_seeds = [variable for variable in model.variables if "seed_generator_state" in variable.name]

    def reseed(self, seed: int) -> None:
        self._generator.reset_from_seed(seed)
        seeds = np.random.RandomState(seed).randint(2**31, size=len(self._layer_seeds))
        for variable, layer_seed in zip(self._layer_seeds, seeds):
            variable.assign(tf.cast([layer_seed, 0], variable.dtype))

    @contextmanager
    def while_tracing(self) -> Iterator[None]:
        """Sends `tf.random` draws to our generator.

        Keras 2 and users' own layers draw from operations whose seed is fixed in the graph and whose state
        nothing can set, so a resumed run would drop other units than an undisturbed one.
        """
        uniform, normal = gen_random_ops.random_uniform, gen_random_ops.random_standard_normal
        gen_random_ops.random_uniform = lambda shape, dtype, **_: self._generator.uniform(shape, dtype=dtype)
        gen_random_ops.random_standard_normal = lambda shape, dtype, **_: self._generator.normal(shape, dtype=dtype)
        try:
            yield
        finally:
            gen_random_ops.random_uniform, gen_random_ops.random_standard_normal = uniform, normal

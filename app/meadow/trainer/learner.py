"""A model that stays warm: traced once, then trained and evaluated round after round."""

from typing import Any, Dict, Iterable, Optional

import numpy as np
import tensorflow as tf

from meadow.trainer.batches import Examples
from meadow.trainer.models import compile_model
from meadow.trainer.randomness import Randomness


class Learner:
    def __init__(self, definition: Dict[str, Any]) -> None:
        self.definition = definition
        self.model, self.weights, self.encoder = compile_model(definition)
        self._randomness = Randomness(self.model)
        self._steps: Dict[str, Any] = {}
        self.traces = {"train": 0, "evaluate": 0}
        state = self.model.optimizer.variables
        self._fresh_optimizer = [(variable, variable.numpy()) for variable in (state() if callable(state) else state)]

    def train(
        self,
        examples: Examples,
        epochs: int,
        batch_size: int,
        learning_rate: Optional[float],
        seed: int,
        steps: Optional[int] = None,
    ) -> Dict[str, Any]:
        """The result depends on the weights and these arguments, never on earlier rounds."""
        for variable, value in self._fresh_optimizer:
            variable.assign(value)
        if learning_rate is not None:
            self.model.optimizer.learning_rate = learning_rate
        self._randomness.reseed(seed)
        shuffler = np.random.RandomState(seed)
        for _ in range(epochs):
            result = self._run(
                "train", self.encoder.batches(examples, shuffler.permutation(examples.rows), batch_size, steps)
            )
        return result

    def evaluate(self, examples: Examples, batch_size: int, steps: Optional[int]) -> Dict[str, Any]:
        self._randomness.reseed(0)
        # A fixed shuffle, so that a few steps of data sorted by class are still a fair sample.
        rows = examples.rows if steps is None else np.random.RandomState(0).permutation(examples.rows)
        return self._run("evaluate", self.encoder.batches(examples, rows, batch_size, steps))

    def computed_on(self) -> str:
        """Where the weights are, such as `CPU:0` or `GPU:0`."""
        placed = tf.DeviceSpec.from_string(self.model.trainable_weights[0].handle.device)
        return f"{placed.device_type}:{placed.device_index}"

    def _run(self, kind: str, batches: Iterable[Any]) -> Dict[str, Any]:
        if kind not in self._steps:
            self._steps[kind] = self._trace(kind)
        self.model.reset_metrics()
        count = 0
        for x, y in batches:
            logs = self._steps[kind](tf.constant(x), tf.constant(y))
            count += len(x)
        return {"examples": count, "metrics": {name: float(np.mean(value)) for name, value in logs.items()}}

    def _trace(self, kind: str) -> Any:
        step = self.model.train_step if kind == "train" else self.model.test_step

        def on_batch(x: Any, y: Any) -> Any:
            self.traces[kind] += 1
            return step((x, y))

        # The batch's size is left open, so a short last batch or a new batch_size needs no new trace.
        signature = [tf.TensorSpec((None, *part.shape[1:]), part.dtype) for part in self.encoder.blank_batch()]
        with self._randomness.while_tracing():
            return tf.function(on_batch, jit_compile=self.definition["xla"] or None).get_concrete_function(*signature)

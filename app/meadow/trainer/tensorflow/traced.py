"""Traces a step for the model's inputs or for its front's features, and calls it."""

from typing import Any, List, Sequence

import tensorflow as tf


class Traced:
    """A traced function, called without TensorFlow's argument matching, which is slower than a small model's step."""

    def __init__(self, function: Any, inputs: Sequence[Sequence[Any]] = ()) -> None:
        self.function = function
        self.inputs = inputs  # the model's input tensors on each replica
        self.has_run = False
        self._captured = function.captured_inputs

    def __call__(self, *arrays: Any) -> Any:
        self.has_run = True
        return self.function._call_flat([tf.constant(each) for each in tf.nest.flatten(arrays)], self._captured)


class Feed:
    """Gives the model its inputs during one trace. With a `KerasFront`, the step takes that front's features."""

    def __init__(self, front: Any) -> None:
        self._front = front
        self._shares: List[Any] = []  # one for each replica
        self._finished: List[Any] = []

    def trace(self, function: Any, inputs: Any, *others: Any) -> Traced:
        """Trace `function`, which calls `inputs` and `finish`, for this signature."""
        concrete = function.get_concrete_function(self._front.signature if self._front else inputs, *others)
        return Traced(concrete, () if self._front else self._finished)

    @tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
    def inputs(self, given: Any) -> Any:
        inputs, share = self._front.stand_in(given) if self._front else (given, tf.nest.flatten(given))
        self._shares.append(share)
        return inputs

    @tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
    def finish(self, outputs: Any) -> Any:
        """Return the step's outputs. TensorFlow traces twice if the first trace makes variables, so start afresh."""
        self._finished, self._shares = self._shares, []
        return self._front.connect(self._finished, outputs) if self._front else outputs

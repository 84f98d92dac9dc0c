"""Spreads each batch over several GPUs, in such a way that the step is the one that a single GPU would take."""

from contextlib import ExitStack
from typing import Any, Callable, NamedTuple, Optional, Sequence

import tensorflow as tf


class Share(NamedTuple):
    """One replica's part of a batch."""

    start: Any
    size: Any
    batch_size: Any
    weight: Any  # corrects the share's gradient, which Keras computes as if all shares had one size


class Replicas:
    def __init__(self, devices: Sequence[str]) -> None:
        self.devices = list(devices)
        self._strategy = None
        if len(devices) > 1:
            # Jetson's and Windows's builds have no NCCL.
            self._strategy = tf.distribute.MirroredStrategy(devices, tf.distribute.ReductionToOneDevice())

    def scope(self) -> Any:
        return self._strategy.scope() if self._strategy else ExitStack()

    def run(self, step: Callable[[Any, Optional[Share]], Any], batch: Any) -> Any:
        """Run `step` on each replica's share of the batch, and return the first replica's result."""
        if self._strategy is None:
            return step(batch, None)
        count, batch_size = len(self.devices), tf.shape(tf.nest.flatten(batch[1])[0])[0]

        def step_on_share() -> Any:
            number = tf.distribute.get_replica_context().replica_id_in_sync_group
            start, stop = batch_size * number // count, batch_size * (number + 1) // count
            weight = tf.cast((stop - start) * count / batch_size, "float32")
            stop = tf.maximum(stop, start + 1)  # some layers cannot take an empty share. Its weight stays 0
            share = tf.nest.map_structure(lambda values: values[start:stop], batch)
            return step(share, Share(start, stop - start, batch_size, weight))

        return self._strategy.experimental_local_results(self._strategy.run(step_on_share))[0]

    def each(self, step: Callable[[], Any]) -> None:
        if self._strategy:
            self._strategy.run(step)
        else:
            step()

"""Traces a model's own `train_step` and `test_step`, and alters the gradients before the optimizer gets them."""

import logging
from contextlib import contextmanager
from typing import Any, Callable, Dict, Iterator, List, Optional, Tuple

import tensorflow as tf

from meadow.trainer.errors import Refusal
from meadow.trainer.tensorflow.optimizers import COMPILED, Optimizers
from meadow.trainer.tensorflow.patching import replaced
from meadow.trainer.tensorflow.randomness import Randomness
from meadow.trainer.tensorflow.replicas import Replicas, Share
from meadow.trainer.tensorflow.traced import Feed, Traced

log = logging.getLogger(__name__)

Gradients = List[Tuple[Any, Any]]  # each with its variable


class Steps:
    """A step that is `cached` takes the features of the `front` in place of the model's inputs."""

    def __init__(self, model: Any, blank_batch: Any, replicas: Replicas, xla: bool) -> None:
        self._model, self._replicas, self._xla = model, replicas, xla
        self._randomness = Randomness(model)
        self.optimizers = Optimizers(model)
        self.traces = {"train": 0, "evaluate": 0}
        # The batch's size is left open, so a short last batch or a new batch_size needs no new trace.
        self.signature = tf.nest.map_structure(lambda x: tf.TensorSpec((None, *x.shape[1:]), x.dtype), blank_batch)
        self.front: Any = None
        self._traced: Dict[Any, Any] = {}
        self._start_weights: Dict[int, Any] = {}
        self._sums: Dict[int, Any] = {}
        self._shares: Dict[Any, Optional[Share]] = {}
        self._mu = tf.Variable(0.0, trainable=False)

    def reseed(self, seed: int) -> None:
        self._once("reseed", self._randomness.reseed, tf.TensorSpec([None], "int64"))(self._randomness.seeds_from(seed))

    def reset_metrics(self) -> None:
        self._once("reset", self._model.reset_metrics)()

    def evaluate(self, cached: bool = False) -> Any:
        return self._batch_step("evaluate", None, cached)

    def predict(self, cached: bool = False) -> Any:
        if ("predict", cached) not in self._traced:
            feed = Feed(self.front if cached else None)
            function = tf.function(lambda x: feed.finish(self._model(feed.inputs(x), training=False)))
            self._traced["predict", cached] = feed.trace(function, self.signature[0])
        return self._traced["predict", cached]

    def evaluates_at_random(self) -> bool:
        if "is_random" not in self._traced:
            graph = self.evaluate().function.graph.as_graph_def()
            operations = [*graph.node, *(node for function in graph.library.function for node in function.node_def)]
            self._traced["is_random"] = any("Random" in node.op or "Normal" in node.op for node in operations)
        return bool(self._traced["is_random"])

    def train(self, mu: float, cached: bool = False) -> Any:
        self._store_start_weights(mu)
        return self._batch_step("train", self._apply_proximal if mu else self._apply, cached)

    def gather(self, mu: float, cached: bool = False) -> Any:
        """Return a step that adds a batch's gradient, times the batch's size, to the sums that `descend` applies."""
        self._store_start_weights(mu)
        with self._replicas.scope():
            each_its_own = {"synchronization": tf.VariableSynchronization.ON_READ}
            self._sums = self._sums or self._like_weights(aggregation=tf.VariableAggregation.SUM, **each_its_own)
        for total in self._sums.values():  # a step that failed may have left a partial sum
            total.assign(tf.zeros(total.shape, total.dtype))
        return self._batch_step("train", self._add_up, cached)

    def descend(self, examples: int, mu: float) -> None:
        def step(count: Any) -> None:
            pairs = [(self._sums[id(v)] / tf.cast(count, v.dtype), v) for v in self._model.trainable_weights]
            self._model.optimizer.apply_gradients(self._with_proximal_term(pairs) if mu else pairs)
            for total in self._sums.values():
                total.assign(tf.zeros(total.shape, total.dtype))

        key = ("descend", bool(mu))
        if key not in self._traced:
            self._traced[key] = tf.function(lambda count: self._replicas.each(lambda: step(count)), autograph=False)
        with self.optimizers.while_tracing():
            self._traced[key](tf.constant(examples))

    def _once(self, key: str, work: Callable[..., Any], *signature: Any) -> Any:
        """Return `work`, traced on first use, since each eager assignment costs as much as a small model's step."""
        if key not in self._traced:
            try:
                with self._replicas.scope():
                    self._traced[key] = Traced(tf.function(work, autograph=False).get_concrete_function(*signature))
            except (AttributeError, NotImplementedError, TypeError):  # a user's metric that resets through NumPy
                self._traced[key] = work
        return self._traced[key]

    def _store_start_weights(self, mu: float) -> None:
        """Store the round's starting weights, towards which FedProx pulls the model."""
        if mu:
            self._mu.assign(mu)
            self._start_weights = self._start_weights or self._like_weights()
            for variable in self._model.trainable_weights:
                self._start_weights[id(variable)].assign(variable.numpy())

    def _like_weights(self, **options: Any) -> Dict[int, Any]:
        weights = self._model.trainable_weights
        return {id(each): tf.Variable(tf.zeros(each.shape, each.dtype), False, **options) for each in weights}

    def _apply(self, apply: Callable[[Gradients], Any], pairs: Gradients, size: Any) -> Any:
        return apply(pairs)

    def _apply_proximal(self, apply: Callable[[Gradients], Any], pairs: Gradients, size: Any) -> Any:
        return apply(self._with_proximal_term(pairs))

    def _add_up(self, apply: Callable[[Gradients], Any], pairs: Gradients, size: Any) -> None:
        for gradient, variable in pairs:
            self._sums[id(variable)].assign_add(tf.convert_to_tensor(gradient) * tf.cast(size, gradient.dtype))

    def _with_proximal_term(self, pairs: Gradients) -> Gradients:
        strength = self._mu / max(len(self._replicas.devices), 1)  # the replicas' gradients are summed
        strength = getattr(self._model.optimizer, "scale_loss", tf.identity)(strength)  # under mixed precision
        return [
            (tf.convert_to_tensor(gradient) + tf.cast(strength, v.dtype) * (v - self._start_weights[id(v)]), v)
            for gradient, v in pairs
        ]

    def _batch_step(self, kind: str, handle: Optional[Callable[..., Any]], cached: bool) -> Any:
        key = (kind, handle, cached)
        if key in self._traced:
            return self._traced[key]
        step, sizes = self._model.train_step if kind == "train" else self._model.test_step, []
        feed = Feed(self.front if cached else None)

        def on_batch(x: Any, y: Any) -> Any:
            self.traces[kind] += 1
            sizes.append(tf.shape(tf.nest.flatten(y)[0])[0])
            number = self._randomness.next_step()

            def on_share(batch: Any, share: Optional[Share]) -> Any:
                self._randomness.begin(number, share)
                self._shares[tf.distribute.get_replica_context()] = share
                batch = feed.inputs(batch[0]), batch[1]
                return step(batch)

            logs = self._replicas.run(on_share, (x, y))
            if len(self._replicas.devices) > 1 and hasattr(self._model, "get_metrics_result"):
                logs = dict(logs, **self._model.get_metrics_result())  # Keras 3's logs cover only one replica
            return feed.finish(logs)

        with self._randomness.while_tracing(), self._replicas.scope(), self._handling_gradients(handle, sizes):
            function = tf.function(on_batch, jit_compile=(self._xla and len(self._replicas.devices) < 2) or None)
            with self.optimizers.while_tracing():
                self._traced[key] = feed.trace(function, *self.signature)
        log.debug("traced the %s step, %d time(s) so far", kind, self.traces[kind])
        return self._traced[key]

    @contextmanager
    def _handling_gradients(self, handle: Optional[Callable[..., Any]], sizes: List[Any]) -> Iterator[None]:
        """Route gradients through `handle` by patching the optimizer, which any `train_step` calls in any Keras."""
        optimizer = self._model.optimizer
        apply, apply_lists = optimizer.apply_gradients, getattr(optimizer, "apply", None)
        if apply_lists:  # Keras 3, where `apply_gradients` calls `apply`

            def apply(pairs: Gradients) -> Any:
                return apply_lists(*map(list, zip(*pairs)))

        def intercept_lists(gradients: Any, trainable_variables: Any = None) -> Any:
            return intercept(zip(gradients, trainable_variables or self._model.trainable_weights))

        def intercept(given: Any, *arguments: Any, **options: Any) -> Any:
            self.optimizers.calls[COMPILED] += 1
            pairs = [(gradient, variable) for gradient, variable in given if gradient is not None]
            if not pairs:
                raise Refusal(
                    "no gradient reaches its weights", "Remove argmax, round or a cast to integers before the loss."
                )
            share = self._shares[tf.distribute.get_replica_context()]
            if share:
                pairs = [(tf.convert_to_tensor(g) * tf.cast(share.weight, g.dtype), v) for g, v in pairs]
            return (handle or self._apply)(lambda pairs: apply(pairs, *arguments, **options), pairs, sizes[-1])

        methods: Dict[str, Any] = {"apply_gradients": intercept, **({"apply": intercept_lists} if apply_lists else {})}
        unconverted = {name: tf.autograph.experimental.do_not_convert(each) for name, each in methods.items()}
        with replaced(vars(optimizer), unconverted):
            yield

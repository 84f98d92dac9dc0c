"""Finds a Keras model's front, and checks by numbers that the model gives the same results through it."""

from typing import TYPE_CHECKING, Any, List, Optional, Tuple

import numpy as np
import tensorflow as tf

from meadow.trainer.front.base import NotCacheable, are_close, is_worth_caching, treats_examples_apart
from meadow.trainer.tensorflow.front.cut import ancestors, choose_cut, cost_of, values_of
from meadow.trainer.tensorflow.front.graph import StepGraph
from meadow.trainer.tensorflow.front.obstacles import obstacle
from meadow.trainer.tensorflow.front.split import KerasFront
from meadow.trainer.tensorflow.front.variables import Variables
from meadow.trainer.tensorflow.step_wrappers import is_overridden
from meadow.trainer.tensorflow.steps import Steps
from meadow.trainer.tensorflow.traced import Traced

if TYPE_CHECKING:
    from meadow.trainer.tensorflow.learner import Learner

LEAST_SHARE = 0.2  # of a forward pass. A smaller front would fill the disk to save a tenth of a round
RANGES = [(0, 0.001), (0.2, 1), (0.3, 0.6), (0.5, 0.9)]  # of the four examples that differ in level


def find_front(learner: "Learner", steps: Steps) -> Optional[KerasFront]:
    """Return the front, which `steps` then accept features of. See `BaseLearner.front`."""
    variables = Variables(learner.weights.tensors)

    def graph_of(step: Traced) -> StepGraph:
        return StepGraph(step.function.graph, step.inputs, step.function.outputs, variables)

    evaluate = graph_of(steps.evaluate())
    frozen, total = (each / len(evaluate.inputs) for each in cost_of(evaluate, evaluate.graph.get_operations()))
    if not is_worth_caching(frozen, 0) or frozen < LEAST_SHARE * total:
        return None
    variables.hide_frozen_from_tapes()
    train = graph_of(steps.train(0))
    others = [graph_of(steps.predict())] if is_overridden(learner.model, "test_step") and len(train.inputs) == 1 else []
    cut = choose_cut([evaluate, train, *others])
    saved = cost_of(evaluate, ancestors(evaluate, cut.features)).frozen
    if saved < LEAST_SHARE * total and saved < frozen:
        raise obstacle(learner.model, train, evaluate)
    if not is_worth_caching(saved, values_of(cut.features)):
        return None
    steps.front = front = KerasFront(evaluate, cut, variables, steps.signature[0], learner.computed_on)
    weights = learner.weights.flat()
    try:
        _prove(learner, steps, front)
    finally:
        learner.weights.set_flat(weights)  # a layer of the user's may count its calls
    return front


def _prove(learner: "Learner", steps: Steps, front: KerasFront) -> None:
    is_coarse = "GPU" in learner.computed_on or any(
        "16" in str(layer.compute_dtype) for layer in learner.model._flatten_layers()
    )
    tolerance, (x, levels) = 0.02 if is_coarse else 1e-4, _probes(learner)
    for probe in (x, levels):
        if not (front.has_a_row_for_each_example(probe) and treats_examples_apart(front.compute, probe, tolerance)):
            hint = "Compute them for each example alone."
            raise NotCacheable("an example's outputs from them depend on its batch", hint)
    y = tf.nest.map_structure(lambda each: np.concatenate([each, each]), learner.encoder.blank_batch()[1])

    def results(step: Traced, inputs: Any) -> List[Any]:
        steps.reseed(0)
        steps.reset_metrics()
        logs = step(inputs, y)
        return list(tf.nest.flatten(logs.get("loss", logs)))  # other metrics jump where two outputs tie

    pairs = zip(results(steps.evaluate(True), front.compute(x)), results(steps.evaluate(), x))
    if not all(are_close(found, expected, 10 * tolerance) for found, expected in pairs):
        hint = "Look for code in the model that gives other values each time."
        raise NotCacheable("a trial gave another loss with the cache than without it", hint)
    steps.train(0, True)  # tracing raises if a step needs more than the features
    if "+" not in learner.computed_on:  # see Learner.predict
        steps.predict(True)


def _probes(learner: "Learner") -> Tuple[Any, Any]:
    """Return two batches of four examples. Values from 0 to 1 suit any model, even one with an embedding.

    The first has zeros and ones, which an embedding tells apart. In the second, the examples differ in their largest
    and smallest values. That shows a scaling by the batch within a tf.function, where the graph does not.
    """
    random, schema, binary, levels = np.random.RandomState(0), learner.definition["schema"], [], []
    for place, form in enumerate(learner.inputs.forms):
        whites = [255, 60, 120, 1] if place in schema["scaled_by_model"] and not schema.get("columns") else [1] * 4
        shares = [0.5, 0.9, 0.2, 0.7]
        binary.append(np.array([(random.rand(*form["shape"]) < s) * w for s, w in zip(shares, whites)], "float32"))
        levels.append(np.array([random.uniform(*each, form["shape"]) * whites[0] for each in RANGES], "float32"))
    return learner.inputs.arranged(binary), learner.inputs.arranged(levels)

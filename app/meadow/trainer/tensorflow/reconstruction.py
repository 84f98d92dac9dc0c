"""The objective of an autoencoder, and the checks that its output can be compared with its input."""

from typing import Any, Dict

import numpy as np
import tensorflow as tf

from meadow.trainer.autoencoders import (
    BOUNDED,
    range_warnings,
    require_fitting_loss,
    require_one_array,
    with_input_as_target,
)
from meadow.trainer.batches import Arrangement, Encoder
from meadow.trainer.errors import Refusal
from meadow.trainer.inputs import Inputs
from meadow.trainer.loss_names import name_of
from meadow.trainer.tensorflow import probing
from meadow.trainer.tensorflow.objective import Objective, choose_objective
from meadow.trainer.tensorflow.step_wrappers import is_overridden, trial_graph, wrap
from meadow.trainer.tensorflow.target_metrics import TargetMetric, TargetMetrics


def require_reconstructible(model: Any, schema: Dict[str, Any]) -> None:
    require_one_array(schema)
    if not is_overridden(model, "call"):
        raise Refusal(
            "the model has no `call`, so there is no reconstruction to score",
            "Add `def call(self, x)` that returns it. In a VAE, decode the encoder's mean.",
        )


def reconstruction_objective(
    model: Any, output: Any, definition: Dict[str, Any], inputs: Inputs, arrangement: Arrangement
) -> Objective:
    """Return the objective whose target is the input. Raise Refusal if the error would not be a usable score."""
    schema = definition["schema"]
    if np.prod(tuple(output.shape[1:])) != np.prod(schema["input_shape"]):
        raise Refusal(
            f"to find anomalies the model must reconstruct its input, of the shape {tuple(schema['input_shape'])}, "
            f"but its output has the shape {tuple(output.shape[1:])}",
            'End it with Dense(math.prod(schema["input_shape"])) and Reshape(schema["input_shape"]), '
            "or remove training.model to use the built-in autoencoder.",
        )
    last = probing.last_operation(model, inputs)
    is_left_raw = bool(probing.scaled_by_model(model, inputs, bool(schema.get("columns"))))
    is_own = bool(definition.get("code") or definition.get("blueprint"))
    rescales = is_own and (is_left_raw or (last in BOUNDED and probing.changes_its_input(model, inputs)))
    if rescales and (last in BOUNDED or not probing.rescales_its_output(model, inputs)):
        raise Refusal(
            "the model rescales its input and does not scale its output back, so the two cannot be compared",
            "Remove that scaling, since Meadow scales tables and images. Or end the model with the inverse, "
            "such as Rescaling(255) or Normalization(invert=True).",
        )
    settings = dict(definition, schema=with_input_as_target(schema), metrics=definition["metrics"] or ["mae"])
    objective = choose_objective(model, output, settings, inputs, arrangement)
    require_fitting_loss("crossentropy" in name_of(objective.arguments.get("loss")), last, schema, is_left_raw)
    notes = range_warnings(last, schema, is_left_raw)
    first, again = (probing.outputs_of(model, probing.probe_batch(inputs)) for _ in range(2))
    if not probing.are_close(again, first, model):
        notes.append(
            "Warning: the model draws random numbers outside training, so an example's score differs each time. "
            "In a VAE, let `call` decode the encoder's mean"
        )
    return objective._replace(labels="input", logits=False, places="values", notes=tuple(notes))


def reconstruction_metrics(model: Any) -> TargetMetrics:
    """Return the test data's mean score as `mse`, for a model whose own code may keep Keras from logging a loss."""
    if not (is_overridden(model, "metrics") or is_overridden(model, "test_step")):
        return TargetMetrics({})
    return TargetMetrics({"mse": TargetMetric(0, tf.keras.metrics.MeanSquaredError(name="mse"))}, ["test_step"])


def pass_inputs_alone(model: Any, encoder: Encoder, method: str) -> None:
    """Give x alone to a step of the user's own that is written for `fit(x)`, as a VAE's often is."""
    (x, y), step = encoder.blank_batch(), getattr(model, method)
    if is_overridden(model, method) and not _takes_a_pair(trial_graph(step, (x, y))) and trial_graph(step, x):
        wrap(model, method, lambda original, data: original(data[0]))


def _takes_a_pair(graph: Any) -> bool:
    """Whether a step could be traced with (x, y), and did not mistake the pair for one tensor."""
    return graph is not None and not any(each.type == "Pack" for each in graph.inputs[1].consumers())

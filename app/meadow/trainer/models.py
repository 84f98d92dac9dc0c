"""Builds and compiles the model that a definition describes."""

from typing import Any, Dict, NamedTuple

import tensorflow as tf

from meadow.trainer.batches import Encoder
from meadow.trainer.builtin import build_builtin
from meadow.trainer.errors import Refusal, summary, user_line
from meadow.trainer.inputs import Inputs
from meadow.trainer.objective import choose_objective, choose_optimizer
from meadow.trainer.rebuild import rebuild
from meadow.trainer.task import build_user_model, place_of
from meadow.trainer.weights import Weights


class Compiled(NamedTuple):
    model: Any
    weights: Weights
    inputs: Inputs
    encoder: Encoder


def build_model(definition: Dict[str, Any]) -> Any:
    if definition.get("blueprint"):
        return rebuild(definition["blueprint"])
    name, folder, schema = definition["model"], definition["code"], definition["schema"]
    return build_user_model(folder, name, schema) if folder else build_builtin(name, schema)


def compile_model(definition: Dict[str, Any]) -> Compiled:
    """Raises Refusal, with the user's file and line, if the model does not fit the data."""
    name, folder, schema = definition["model"], definition["code"], definition["schema"]
    model = build_model(definition)
    place = place_of(folder, name, "build_model") if folder else f"the model {name!r}"
    try:
        return _compile(model, definition)
    except Refusal as refusal:
        if str(refusal).startswith("training."):
            raise
        raise Refusal(f"{place}: {refusal}", refusal.hint) from None
    except (ValueError, TypeError, tf.errors.InvalidArgumentError) as error:
        if user_line(error, folder):
            raise
        shapes = " and ".join(str(tuple(form["shape"])) for form in Inputs(schema, None).forms)
        raise Refusal(
            f"{place}: the model does not fit the data: {summary(error)}",
            f"An example has the shape {shapes}, and a target {tuple(schema['output_shape'])}. "
            'Define build_model(schema) and use schema["input_shape"] and schema["classes"].',
        ) from None


def _compile(model: Any, definition: Dict[str, Any]) -> Compiled:
    schema = definition["schema"]
    inputs = Inputs(schema, model)
    output = model(tf.nest.map_structure(tf.constant, inputs.filled()), training=False)
    if not tf.is_tensor(output):
        raise Refusal("the model has several outputs", "Give it one output.")
    if not model.trainable_weights:
        raise Refusal("the model has nothing to train", "Leave at least one layer trainable.")
    weights = Weights(model)
    objective = choose_objective(model, output, definition)
    optimizer = choose_optimizer(model, definition["optimizer"], definition["learning_rate"])
    model.compile(optimizer=optimizer, **objective.arguments)
    encoder = Encoder(schema, inputs, objective.labels, tuple(output.shape[1:]), objective.logits)
    # Make every variable now: TensorFlow traces a function twice if the first trace makes any.
    blank = tf.nest.map_structure(tf.constant, encoder.blank_batch())
    if tf.distribute.has_strategy():
        tf.function(lambda: tf.distribute.get_strategy().run(model.test_step, [blank]), autograph=False)()
    else:
        model.test_step(blank)
    if hasattr(model.optimizer, "_create_all_weights"):  # Keras before 2.11
        model.optimizer._create_all_weights(model.trainable_variables)
    elif not getattr(model.optimizer, "built", False):
        model.optimizer.build(model.trainable_variables)
    return Compiled(model, weights, inputs, encoder)

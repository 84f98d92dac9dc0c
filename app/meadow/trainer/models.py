"""Builds and compiles the model that a definition describes, and saves it."""

import json
from typing import Any, Dict, Iterator, NamedTuple

import tensorflow as tf

from meadow.trainer.batches import Encoder, blank_inputs
from meadow.trainer.builtin import build_builtin
from meadow.trainer.errors import Refusal, summary, user_line
from meadow.trainer.objective import choose_objective, choose_optimizer
from meadow.trainer.task import build_user_model, place_of
from meadow.trainer.weights import Weights


class Compiled(NamedTuple):
    model: Any
    weights: Weights
    encoder: Encoder


def compile_model(definition: Dict[str, Any]) -> Compiled:
    """Raises Refusal, with the user's file and line, if the model does not fit the data."""
    name, folder, schema = definition["model"], definition["code"], definition["schema"]
    model = build_user_model(folder, name, schema) if folder else build_builtin(name, schema)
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
        raise Refusal(
            f"{place}: the model does not fit the data: {summary(error)}",
            f"An example has the shape {tuple(schema['input_shape'])}, and a target {tuple(schema['output_shape'])}. "
            'Define build_model(schema) and use schema["input_shape"] and schema["classes"].',
        ) from None


def save_model(model: Any, path: str) -> None:
    """Leaves out a loss, metric or optimizer of the user's own, which plain `load_model` would fail on."""
    modules = _modules(json.loads(json.dumps(model.get_compile_config())))
    if all(module.startswith("keras") for module in modules):
        model.save(path)
        return
    optimizer, config = model.optimizer, model._compile_config
    model.optimizer, model.compiled = None, False
    del model._compile_config
    try:
        model.save(path)
    finally:
        model.optimizer, model.compiled, model._compile_config = optimizer, True, config


def _modules(config: Any) -> Iterator[str]:
    if isinstance(config, dict):
        if "module" in config:
            yield str(config["module"])
        config = list(config.values())
    if isinstance(config, list):
        for item in config:
            yield from _modules(item)


def _compile(model: Any, definition: Dict[str, Any]) -> Compiled:
    schema = definition["schema"]
    output = model(tf.constant(blank_inputs(schema)), training=False)
    if not tf.is_tensor(output):
        raise Refusal("the model has several outputs", "Give it one output.")
    if not model.trainable_weights:
        raise Refusal("the model has nothing to train", "Leave at least one layer trainable.")
    weights = Weights(model)
    objective = choose_objective(model, output, definition)
    optimizer = choose_optimizer(model, definition["optimizer"], definition["learning_rate"])
    model.compile(optimizer=optimizer, **objective.arguments)
    encoder = Encoder(schema, objective.labels, tuple(output.shape[1:]))
    # Make every variable now: TensorFlow traces a function twice if the first trace makes any.
    model.test_step(tuple(tf.constant(part) for part in encoder.blank_batch()))
    if hasattr(model.optimizer, "_create_all_weights"):  # Keras before 2.11
        model.optimizer._create_all_weights(model.trainable_variables)
    elif not getattr(model.optimizer, "built", False):
        model.optimizer.build(model.trainable_variables)
    return Compiled(model, weights, encoder)

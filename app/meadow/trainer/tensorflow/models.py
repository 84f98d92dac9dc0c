"""Builds and compiles the model that a definition describes."""

from contextlib import contextmanager
from typing import Any, Dict, Iterator, List, NamedTuple, Optional

import tensorflow as tf

from meadow.trainer.batches import Encoder
from meadow.trainer.errors import Refusal, summary, user_line
from meadow.trainer.inputs import Inputs
from meadow.trainer.tensorflow.builtin import build_builtin
from meadow.trainer.tensorflow.class_weights import require_weighable
from meadow.trainer.tensorflow.objective import choose_objective, choose_optimizer
from meadow.trainer.tensorflow.outputs import arrangement_of
from meadow.trainer.tensorflow.rebuild import rebuild
from meadow.trainer.tensorflow.reconstruction import (
    pass_inputs_alone,
    reconstruction_metrics,
    reconstruction_objective,
    require_reconstructible,
)
from meadow.trainer.tensorflow.several_objectives import several_objectives
from meadow.trainer.tensorflow.target_metrics import label_metrics
from meadow.trainer.tensorflow.task import build_user_model
from meadow.trainer.tensorflow.unsupported import batch_size_hint, require_supported
from meadow.trainer.tensorflow.weights import Weights
from meadow.trainer.user_task import place_of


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


def compile_model(
    definition: Dict[str, Any], notes: Optional[List[str]] = None, metrics: Optional[Dict[str, Any]] = None
) -> Compiled:
    """Build and compile the model, and add any warnings to `notes`. `metrics` gets those that Keras does not log.

    Raise Refusal, with the user's file and line, if the model does not fit the data.
    """
    model = build_model(definition)
    with refusing(model, definition, "does not fit the data"):
        return _compile(model, definition, [] if notes is None else notes, {} if metrics is None else metrics)


@contextmanager
def refusing(model: Any, definition: Dict[str, Any], what: str) -> Iterator[None]:
    """Turn an error from trying the model into a Refusal, unless the error points at a line of the user's code."""
    name, folder, schema = definition["model"], definition["code"], definition["schema"]
    place = place_of(folder, name, "build_model") if folder else f"the model {name!r}"
    try:
        yield
    except Refusal as refusal:
        if str(refusal).startswith("training."):
            raise
        raise Refusal(f"{place}: {refusal}", refusal.hint) from None
    except (MemoryError, OSError, tf.errors.ResourceExhaustedError):
        raise
    except Exception as error:  # Keras raises many kinds
        fixed_batch = batch_size_hint(model)
        if fixed_batch:
            raise Refusal(f"{place}: the model works with only one batch size", fixed_batch) from None
        if user_line(error, folder):
            raise
        shapes = " and ".join(str(tuple(form["shape"])) for form in Inputs(schema, None).forms)
        raise Refusal(
            f"{place}: the model {what}: {summary(error)}",
            f"An example has the shape {shapes}, and a target {tuple(schema['output_shape'])}. "
            'Define build_model(schema) and use schema["input_shape"] and schema["classes"].',
        ) from None


def _compile(model: Any, definition: Dict[str, Any], notes: List[str], metrics: Dict[str, Any]) -> Compiled:
    schema = definition["schema"]
    require_supported(model)
    if schema.get("anomalies"):
        require_reconstructible(model, schema)
    inputs = Inputs(schema, model)
    outputs = model(tf.nest.map_structure(tf.constant, inputs.filled()), training=False)
    arrangement = arrangement_of(model, outputs, schema)
    if not model.trainable_weights:
        raise Refusal("the model has nothing to train", "Leave at least one layer trainable.")
    weights = Weights(model)
    if schema.get("targets"):
        arguments, encoder, added = several_objectives(model, outputs, definition, inputs, arrangement, notes)
    else:
        (output,) = arrangement.unpack(outputs)
        choose = reconstruction_objective if schema.get("anomalies") else choose_objective
        arguments, labels, logits, places, warnings = choose(model, output, definition, inputs, arrangement)
        encoder = Encoder(schema, inputs, labels, tuple(output.shape[1:]), logits, places, arrangement)
        added = reconstruction_metrics(model) if schema.get("anomalies") else label_metrics(schema, encoder, output)
        notes += warnings
    own = getattr(model, "optimizer", None)
    optimizer = choose_optimizer(model, definition["optimizer"], definition["learning_rate"])
    # The user's own `compile` has wrapped their optimizer for mixed precision, or was told not to.
    as_it_is = {"auto_scale_loss": False} if optimizer is own and hasattr(tf.keras, "ops") else {}
    # An overridden `compile` that the user has called must not run again, without the arguments that they gave it.
    compiler = type(model) if own is None else tf.keras.Model
    compiler.compile(model, optimizer=optimizer, **arguments, **as_it_is)
    if schema.get("anomalies"):
        pass_inputs_alone(model, encoder, "test_step")
    added.attach(model, encoder)
    metrics.update(added.by_name)
    _make_variables(model, encoder)
    if schema.get("anomalies"):
        pass_inputs_alone(model, encoder, "train_step")
    if schema.get("class_weights"):
        require_weighable(model, encoder, arguments.get("loss"))
    return Compiled(model, weights, inputs, encoder)


def _make_variables(model: Any, encoder: Encoder) -> None:
    """Make every variable now: TensorFlow traces a function twice if the first trace makes any."""
    blank = tf.nest.map_structure(tf.constant, encoder.blank_batch())
    if tf.distribute.has_strategy():
        if isinstance(blank[1], dict) and getattr(model, "_compile_loss", None):
            # Keras 3 names variables after the keys, and inside a graph a name cannot hold a space.
            model._compile_loss.build(blank[1], model(blank[0], training=False))
        tf.function(lambda: tf.distribute.get_strategy().run(model.test_step, [blank]), autograph=False)()
    else:
        model.test_step(blank)
    if hasattr(model.optimizer, "_create_all_weights"):  # Keras before 2.11
        model.optimizer._create_all_weights(model.trainable_variables)
    elif not getattr(model.optimizer, "built", False):
        model.optimizer.build(model.trainable_variables)

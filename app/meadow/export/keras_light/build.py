"""Makes the light model of a Keras model: its front as LiteRT, and all the rest as a description."""

import json

import numpy as np
import tensorflow as tf

from meadow.export.calls import record_calls
from meadow.export.keras_light.front import convert_front
from meadow.export.keras_light.head import Trace, call_model, split_model
from meadow.export.keras_light.losses import describe_losses, describe_penalties
from meadow.export.keras_light.metrics import describe_metrics
from meadow.export.keras_light.optimizer import describe_optimizer
from meadow.export.light_proof import prove
from meadow.trainer.numpy.description import FORMAT, encoder_facts, not_light
from meadow.trainer.tensorflow.learner import Learner
from meadow.trainer.tensorflow.step_wrappers import is_overridden
from meadow.trainer.wire import Packet

OWN_METHODS = ("train_step", "test_step", "compute_loss", "compute_metrics", "metrics")
DROPOUT = "Devices with role: light draw dropout's numbers in NumPy, so theirs differ from Keras's for the same seed"


def make_light_model(learner: Learner) -> Packet:
    """Return the `description` and the `front`, or raise Refusal.

    The `learner` must not have trained or evaluated yet. It is left without its dropout.
    """
    _require_plain(learner.model)
    trace = Trace(learner)
    head, features = split_model(trace)
    description = head | {
        "format": FORMAT,
        "framework": "tensorflow",
        "front": "litert" if features else None,
        "losses": describe_losses(learner, head),
        "penalties": describe_penalties(learner, trace),
        "metrics": describe_metrics(learner, head),
        "optimizer": describe_optimizer(learner, trace.indices),
        "encoder": encoder_facts(learner.encoder),
        "output_kind": learner.output_kind(),
    }
    description = json.loads(json.dumps(description, default=lambda each: np.asarray(each).tolist()))
    _switch_off_dropout(learner, trace)
    front = convert_front(learner, features) if features else b""
    prove(learner, description, front)
    notes = [DROPOUT] * any(each["kind"] == "dropout" and each["rate"] for each in head["layers"])
    return Packet({"notes": notes}, {"description": json.dumps(description).encode(), "front": front})


def _switch_off_dropout(learner: Learner, trace: Trace) -> None:
    """Set each rate to 0 for the proof, which then cannot see a model that drops out in testing too."""
    blank = [tf.zeros([2, *form["shape"]]) for form in learner.inputs.forms]
    for call in record_calls(learner.model, lambda: call_model(learner, blank, False)):
        if type(call.layer) is tf.keras.layers.Dropout and call.layer.rate and call.options.get("training"):
            raise not_light(f"the layer {call.layer.name!r} drops out in testing too", "Remove its training=True.")
    for call in trace.calls:
        if type(call.layer) is tf.keras.layers.Dropout:
            call.layer.rate = 0


def _require_plain(model: tf.keras.Model) -> None:
    if not hasattr(tf.keras, "ops"):
        raise not_light("the server has Keras 2", "Install TensorFlow 2.16 or later there.")
    for method in OWN_METHODS:
        if is_overridden(model, method):
            raise not_light(f"it has its own `{method}`, which needs TensorFlow", "Remove that method.")
    for layer in model._flatten_layers():
        if layer.dtype_policy.name != "float32" and layer.weights:
            problem = f"the layer {layer.name!r} computes in {layer.dtype_policy.name}"
            raise not_light(problem, "Build the model in float32.")

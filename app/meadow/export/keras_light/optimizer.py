"""Describes a compiled Keras model's optimizer for a light model."""

import tensorflow as tf

from meadow.trainer.numpy.description import Spec, not_light
from meadow.trainer.numpy.schedules import SCHEDULES
from meadow.trainer.tensorflow.learner import Learner
from meadow.trainer.tensorflow.schedule import schedule_of

keras = tf.keras

BETAS = ("beta_1", "beta_2")
OPTIONS = {
    "SGD": ("momentum", "nesterov"),
    "Adam": (*BETAS, "epsilon", "amsgrad"),
    "AdamW": (*BETAS, "epsilon", "amsgrad"),
    "Nadam": (*BETAS, "epsilon"),
    "Adamax": (*BETAS, "epsilon"),
    "RMSprop": ("rho", "momentum", "epsilon", "centered"),
    "Adagrad": ("initial_accumulator_value", "epsilon"),
    "Adadelta": ("rho", "epsilon"),
    "Lion": BETAS,
}
SHARED = ("weight_decay", "clipnorm", "global_clipnorm", "clipvalue")
IGNORED = ("name", "learning_rate", "ema_momentum", "ema_overwrite_frequency")  # the last two need use_ema


def describe_optimizer(learner: Learner, indices: dict[int, int]) -> Spec:
    """`indices` gives each variable's place in the manifest, by its id."""
    optimizer = learner.model.optimizer
    kind = type(optimizer).__name__
    if kind not in OPTIONS or type(optimizer) is not getattr(keras.optimizers, kind):
        raise not_light(f"NumPy lacks the optimizer {kind}", f"Use one of {', '.join(OPTIONS).lower()}.")
    rate, config, known = _rate(optimizer), optimizer.get_config(), (*OPTIONS[kind], *SHARED)
    for key, value in config.items():
        if value and key not in (*known, *IGNORED):
            raise not_light(f"NumPy lacks the `{key}` of the optimizer", "Leave that option at its default.")
    spared = [indices[id(each)] for each in learner.model.trainable_weights if not optimizer._use_weight_decay(each)]
    return {key: config[key] for key in known} | rate | {"name": kind.lower(), "without_decay": spared}


def _rate(optimizer: keras.optimizers.Optimizer) -> Spec:  # type: ignore[name-defined]
    schedule = schedule_of(optimizer)
    if schedule is None and isinstance(optimizer._learning_rate, keras.Variable):
        return {"learning_rate": float(optimizer.learning_rate.numpy())}
    kind = type(schedule).__name__
    if kind not in SCHEDULES or type(schedule) is not getattr(keras.optimizers.schedules, kind, None):
        fix = "Use one of Keras's own schedules, or give training.learning_rate a rate for each round."
        raise not_light("its learning rate comes from code of your own", fix)
    return {"schedule": schedule.get_config() | {"kind": kind}}  # type: ignore[union-attr]

"""The updates of PyTorch's optimizers. They differ from Keras's in where epsilon and the learning rate come in."""

from functools import partial
from typing import Any, Callable, Dict

import numpy as np

from meadow.trainer.numpy.keras_updates import Step, adadelta


def _sgd(step: Step) -> Any:
    options, gradient = step.options, step.gradient
    if options["momentum"]:
        share = 1 - options["dampening"] if step.state else 1
        velocity = step.total("velocity", gradient * share, options["momentum"])
        gradient = gradient + options["momentum"] * velocity if options["nesterov"] else velocity
    return step.rate * gradient


def _adam(step: Step) -> Any:
    options, gradient = step.options, step.gradient
    first, second = options["betas"]
    mean, square = step.average("mean", gradient, first), step.average("square", gradient * gradient, second)
    square = step.largest("largest", square) if options["amsgrad"] else square
    spread = np.sqrt(square) / (1 - second**step.number) ** 0.5
    return mean * (step.rate / (1 - first**step.number)) / (spread + options["eps"])


def _adamax(step: Step) -> Any:
    first, second = step.options["betas"]
    largest = step.largest("largest", np.abs(step.gradient) + step.options["eps"], second)
    return step.average("mean", step.gradient, first) * (step.rate / (1 - first**step.number)) / largest


def _rmsprop(step: Step) -> Any:
    options, gradient = step.options, step.gradient
    square = step.average("square", gradient * gradient, options["alpha"])
    if options["centered"]:
        square = square - np.square(step.average("mean", gradient, options["alpha"]))
    plain = gradient / (np.sqrt(square) + options["eps"])
    return step.rate * (step.total("velocity", plain, options["momentum"]) if options["momentum"] else plain)


def _adagrad(step: Step) -> Any:
    options = step.options
    squares = step.total("squares", np.square(step.gradient), first=options["initial_accumulator_value"])
    rate = step.rate / (1 + (step.number - 1) * options["lr_decay"])
    return rate * step.gradient / (np.sqrt(squares) + options["eps"])


UPDATES: Dict[str, Callable[[Step], Any]] = {
    "sgd": _sgd,
    "adam": _adam,
    "adamw": _adam,
    "adamax": _adamax,
    "rmsprop": _rmsprop,
    "adagrad": _adagrad,
    "adadelta": partial(adadelta, epsilon="eps"),
}

"""The updates of Keras's optimizers. Each returns what to subtract from one tensor."""

from typing import Any, Callable, Dict, NamedTuple

import numpy as np

from meadow.trainer.numpy.description import Spec

NADAM_DECAY = 0.96


class Step(NamedTuple):
    options: Spec
    state: Dict[str, Any]  # the tensor's own, which is empty at a round's first step
    gradient: Any
    rate: float
    number: int  # in this round, from 1

    def average(self, key: str, values: Any, kept: float) -> Any:
        """Update the moving average called `key`, which starts at zero, and return it."""
        if key not in self.state:
            self.state[key] = np.zeros_like(self.gradient)
        self.state[key] += (values - self.state[key]) * (1 - kept)
        return self.state[key]

    def total(self, key: str, values: Any, kept: float = 1, first: float = 0) -> Any:
        """Add the `values` to what is `kept` of the sum called `key`, and return it."""
        self.state[key] = self.state.get(key, first) * kept + values
        return self.state[key]

    def largest(self, key: str, values: Any, kept: float = 1) -> Any:
        self.state[key] = np.maximum(self.state.get(key, 0) * kept, values)
        return self.state[key]

    def correction(self, beta: str) -> float:
        """Return Adam's bias correction. Keras rounds beta to float32, which shows in the fifth digit."""
        return 1 - float(np.float32(self.options[beta])) ** self.number


def _sgd(step: Step) -> Any:
    plain, momentum = step.gradient * step.rate, step.options["momentum"]
    if not momentum:
        return plain
    velocity = step.total("velocity", plain, momentum)
    return velocity * momentum + plain if step.options["nesterov"] else velocity


def _adam(step: Step) -> Any:
    options, gradient = step.options, step.gradient
    mean = step.average("mean", gradient, options["beta_1"])
    square = step.average("square", gradient * gradient, options["beta_2"])
    square = step.largest("largest", square) if options["amsgrad"] else square
    rate = step.rate * step.correction("beta_2") ** 0.5 / step.correction("beta_1")
    return mean * rate / (np.sqrt(square) + options["epsilon"])


def _nadam(step: Step) -> Any:
    options, gradient = step.options, step.gradient
    now, later = (options["beta_1"] * (1 - NADAM_DECAY ** (step.number + ahead) / 2) for ahead in (0, 1))
    product = step.state["product"] = step.state.get("product", 1) * now
    mean = step.average("mean", gradient, options["beta_1"])
    square = step.average("square", gradient * gradient, options["beta_2"]) / step.correction("beta_2")
    ahead = mean * (later / (1 - product * later)) + gradient * ((1 - now) / (1 - product))
    return ahead * step.rate / (np.sqrt(square) + options["epsilon"])


def _adamax(step: Step) -> Any:
    mean = step.average("mean", step.gradient, step.options["beta_1"])
    largest = step.largest("largest", np.abs(step.gradient), step.options["beta_2"])
    return step.rate * mean / (step.correction("beta_1") * (largest + step.options["epsilon"]))


def _rmsprop(step: Step) -> Any:
    options, gradient = step.options, step.gradient
    square = step.average("square", gradient * gradient, options["rho"])
    if options["centered"]:
        square = square - np.square(step.average("mean", gradient, options["rho"]))
    plain = step.rate * gradient / np.sqrt(square + options["epsilon"])
    return step.total("velocity", plain, options["momentum"]) if options["momentum"] else plain


def _adagrad(step: Step) -> Any:
    squares = step.total("squares", np.square(step.gradient), first=step.options["initial_accumulator_value"])
    return step.rate * step.gradient / np.sqrt(squares + step.options["epsilon"])


def adadelta(step: Step, epsilon: str = "epsilon") -> Any:
    rho, small = step.options["rho"], step.options[epsilon]
    square = step.average("square", np.square(step.gradient), rho)
    change = np.sqrt(step.state.get("change", np.float32(0)) + small) * step.gradient / np.sqrt(square + small)
    step.average("change", change * change, rho)
    return step.rate * change


def _lion(step: Step) -> Any:
    kept = step.options["beta_1"]
    direction = np.sign(step.state.get("mean", 0) * kept + step.gradient * (1 - kept))
    step.average("mean", step.gradient, step.options["beta_2"])
    return step.rate * direction


UPDATES: Dict[str, Callable[[Step], Any]] = {
    "sgd": _sgd,
    "adam": _adam,
    "adamw": _adam,
    "nadam": _nadam,
    "adamax": _adamax,
    "rmsprop": _rmsprop,
    "adagrad": _adagrad,
    "adadelta": adadelta,
    "lion": _lion,
}

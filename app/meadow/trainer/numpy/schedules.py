"""Learning-rate schedules, by the names and arguments of Keras's classes. Each gives the rate at a step."""

import math
from bisect import bisect_left
from typing import Callable, Dict

from meadow.trainer.numpy.description import Spec


def _periods(spec: Spec, step: int) -> float:
    periods: float = step / spec["decay_steps"]
    return math.floor(periods) if spec["staircase"] else periods


def _polynomial(spec: Spec, step: int) -> float:
    length, last = spec["decay_steps"], spec["end_learning_rate"]
    length *= max(1, math.ceil(step / length)) if spec["cycle"] else 1
    return float((spec["initial_learning_rate"] - last) * (1 - min(step / length, 1)) ** spec["power"] + last)


def _cosine(done: float, least: float, height: float = 1) -> float:
    return (1 - least) * height * (1 + math.cos(math.pi * done)) / 2 + least


def _cosine_decay(spec: Spec, step: int) -> float:
    rate: float = spec["initial_learning_rate"]
    if spec.get("warmup_target") is not None:
        if step < spec["warmup_steps"]:
            return float(rate + (spec["warmup_target"] - rate) * step / spec["warmup_steps"])
        rate, step = spec["warmup_target"], step - spec["warmup_steps"]
    return rate * _cosine(min(step / spec["decay_steps"], 1), spec["alpha"])


def _cosine_restarts(spec: Spec, step: int) -> float:
    length, growth = spec["first_decay_steps"], spec["t_mul"]
    restarts, left = divmod(step, length) if growth == 1 else (0, step)
    while left >= length > 1e-9:
        restarts, left, length = restarts + 1, left - length, length * growth
    return float(spec["initial_learning_rate"] * _cosine(left / length, spec["alpha"], spec["m_mul"] ** restarts))


SCHEDULES: Dict[str, Callable[[Spec, int], float]] = {
    "ExponentialDecay": lambda s, step: s["initial_learning_rate"] * s["decay_rate"] ** _periods(s, step),
    "InverseTimeDecay": lambda s, step: s["initial_learning_rate"] / (1 + s["decay_rate"] * _periods(s, step)),
    "PiecewiseConstantDecay": lambda s, step: s["values"][bisect_left(s["boundaries"], step)],
    "PolynomialDecay": _polynomial,
    "CosineDecay": _cosine_decay,
    "CosineDecayRestarts": _cosine_restarts,
    # PyTorch's, which rises again after T_max.
    "CosineAnnealing": lambda s, step: (
        s["eta_min"] + (s["initial_learning_rate"] - s["eta_min"]) * _cosine(step / s["T_max"], 0)
    ),
}

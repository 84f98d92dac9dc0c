"""A privacy audit in one training run (Steinke, Nasr and Jagielski, arXiv 2305.08846), through the real trainer.

A canary is an example whose gradient is large and touches one weight only. Each joins the data by a coin toss.
The audit guesses from the trained weights which ones did, and many right guesses prove that epsilon is large.
"""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from meadow.privacy.plan import least_noise
from meadow.trainer.backend import load_backend
from meadow.trainer.service import Service
from meadow.trainer.wire import Packet

FAULTS = (None, "noise", "clipping")  # what is removed
CANARY_NORM = 1e4  # of its gradient, where the clip is 1
UNREACHED = 1e12  # as a target, it keeps the absolute error's slope at -1. As a clip, it clips nothing
MODELS = {
    "tensorflow": """import tensorflow as tf
def build_model(schema):
    return tf.keras.Sequential([tf.keras.Input(schema["input_shape"]), tf.keras.layers.Dense(1, use_bias=False)])
""",
    "pytorch": """import torch
def build_model(schema):
    return torch.nn.Linear(schema["input_shape"][0], 1, bias=False)
""",
}


@dataclass(frozen=True)
class Audit:
    epsilon: float = 3.0  # as claimed
    delta: float = 1e-5
    sampling_rate: float = 0.1
    steps: int = 100
    canaries: int = 1000
    guesses: int = 200  # half that a canary was in, and half that it was out
    doubt: float = 0.05  # the chance that the bound is above the true epsilon

    def run(self, framework: str, folder: Path) -> dict[str | None, tuple[int, float]]:
        """Return the right guesses and the lower bound on epsilon, for each of FAULTS."""
        trainer, found = CanaryTrainer(framework, folder, self.canaries), {}
        for fault in FAULTS:
            is_in = np.random.default_rng().random(self.canaries) < 0.5
            ranked, half = is_in[np.argsort(trainer.train(is_in, self._plan(fault)))], self.guesses // 2
            right = int(ranked[-half:].sum() + (~ranked[:half]).sum())
            found[fault] = right, lower_bound(right, self.guesses, self.canaries, self.delta, self.doubt)
        return found

    def _plan(self, fault: str | None) -> dict[str, Any]:
        noise = least_noise((), ((self.sampling_rate, self.steps),), self.epsilon, self.delta)
        assert noise
        clip = UNREACHED if fault == "clipping" else 1.0
        return {
            "sampling_rate": self.sampling_rate,
            "steps": self.steps,
            "clip": clip,
            "noise": 0 if fault == "noise" else noise / clip,  # so that the noise stays as large without clipping
            "divisor": self.sampling_rate * self.canaries / 2,
        }


class CanaryTrainer:
    """A trainer's service with a linear model that has a weight for each canary."""

    def __init__(self, framework: str, folder: Path, canaries: int) -> None:
        self._folder = folder
        self._service = Service({"gpu": "auto", "memory_mb": None, "xla": False}, load_backend(framework))
        (folder / "task.py").write_text(MODELS[framework])
        np.save(folder / "x.npy", np.eye(canaries, dtype="float32") * CANARY_NORM)
        np.save(folder / "y.npy", np.full((canaries, 1), UNREACHED, "float32"))
        schema = {"input_shape": [canaries], "output_shape": [1], "classes": [], "scaled_by_model": []}
        self._definition = {
            **{"framework": framework, "model": "task.py", "code": str(folder), "frozen": str(folder / "frozen.npz")},
            **{"loss": "mae", "metrics": None, "optimizer": {"name": "sgd"}, "learning_rate": None, "xla": False},
            "schema": schema | {"eight_bit_images": False, "divide_by": 1, "one_hot": False},
            "privacy": True,
        }
        reply = self._ask("initialise", seed=0, start=None)
        (folder / "frozen.npz").write_bytes(reply.blobs["frozen"])
        self._definition["manifest"] = reply.header["manifest"]
        self._rounds = 0

    def train(self, is_in: np.ndarray, plan: dict[str, Any]) -> np.ndarray:
        """Return the weights after a round on the canaries that are in. The weights start at zero."""
        self._rounds += 1
        data = {name: str(self._folder / f"{name}.npy") for name in ("x", "y", "rows")} | {"run": str(self._rounds)}
        np.save(data["rows"], np.flatnonzero(is_in))
        reply = self._ask("train", weights=bytes(4 * len(is_in)), data=data, privacy=plan, learning_rate=1.0, seed=0)
        return np.frombuffer(reply.blobs["weights"], "<f4")

    def _ask(self, op: str, **arguments: Any) -> Packet:
        reply = self._service.answer(Packet({"op": op, "definition": self._definition, **arguments}, {}))
        if "error" in reply.header:
            raise RuntimeError(reply.header["error"])
        return reply


def lower_bound(right: int, guesses: int, canaries: int, delta: float, doubt: float) -> float:
    """Return the largest epsilon under which so many right guesses have a chance below `doubt`."""
    low, high = 0.0, 20.0
    while high - low > 1e-5:
        middle = (low + high) / 2
        low, high = (middle, high) if _chance(right, guesses, canaries, middle, delta) < doubt else (low, middle)
    return low


def _chance(right: int, guesses: int, canaries: int, epsilon: float, delta: float) -> float:
    """Return the paper's bound on the chance of at least `right` right guesses, under (epsilon, delta)."""
    each = 1 / (1 + math.exp(-epsilon))
    exactly = np.array([math.comb(guesses, n) * each**n * (1 - each) ** (guesses - n) for n in range(guesses + 1)])
    just_below = np.cumsum(exactly[:right][::-1]) / np.arange(1, right + 1)
    return float(exactly[right:].sum() + 2 * canaries * delta * just_below.max(initial=0))

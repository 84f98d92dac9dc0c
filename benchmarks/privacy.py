"""What privacy costs and whether it holds: the sample's accuracy, a canary audit, and Tramèr and Boneh's job.

It exits with status 1 if a figure misses its bar.
"""

import argparse
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.common import FULL_FASHION_MNIST, fleet_local, scratch
from benchmarks.privacy_audit import Audit

Results = Iterator[tuple[str, bool]]  # a line to print, and whether the figure meets its bar

SAMPLE_BAR = 0.76
PUBLISHED, PUBLISHED_EPSILON, MARGIN = 0.860, 2.59, 0.01
# From ftramer/Handcrafted-DP. Keras's model starts with PyTorch's distribution of weights, as theirs does.
PUBLISHED_MODELS = {
    "pytorch": """from torch import nn
def build_model():
    return nn.Sequential(
        nn.Conv2d(1, 16, 8, stride=2, padding=2), nn.Tanh(), nn.MaxPool2d(2, stride=1),
        nn.Conv2d(16, 32, 4, stride=2), nn.Tanh(), nn.MaxPool2d(2, stride=1),
        nn.Flatten(), nn.Linear(512, 32), nn.Tanh(), nn.Linear(32, 10),
    )
""",
    "tensorflow": """import tensorflow as tf
L = tf.keras.layers
def start():
    return tf.keras.initializers.VarianceScaling(1 / 3, "fan_in", "uniform")
def build_model():
    return tf.keras.Sequential([
        tf.keras.Input((28, 28, 1)), L.ZeroPadding2D(2),
        L.Conv2D(16, 8, 2, activation="tanh", kernel_initializer=start()), L.MaxPool2D(2, 1),
        L.Conv2D(32, 4, 2, activation="tanh", kernel_initializer=start()), L.MaxPool2D(2, 1),
        L.Flatten(), L.Dense(32, "tanh", kernel_initializer=start()), L.Dense(10, kernel_initializer=start()),
    ])
""",
}
PUBLISHED_JOB = {
    "privacy": {"epsilon": PUBLISHED_EPSILON, "clip": 0.1, "sampling_rate": 2048 / 60000},
    "optimizer": {"name": "sgd", "learning_rate": 4.0, "momentum": 0.9},
    "rounds": 1,  # since each round starts without momentum
    "epochs": 40,
    "deadline": 6 * 3600,
}


def sample(options: argparse.Namespace) -> Results:
    for seed in range(3):
        accuracy, epsilon, _ = _train(options.framework, 3, model="logistic", seed=seed, privacy={"epsilon": 3})
        line = f"The sample, seed {seed}: accuracy {accuracy:.4f} at epsilon {epsilon:.4f}"
        yield line, accuracy >= SAMPLE_BAR and epsilon <= 3


def audit(options: argparse.Namespace) -> Results:
    plan = Audit()
    with scratch() as folder:
        for fault, (right, bound) in plan.run(options.framework, folder).items():
            name = f"Audit without {fault}" if fault else "Audit"
            line = f"{name}: {right} of {plan.guesses} right, epsilon at least {bound:.2f}, claimed {plan.epsilon:g}"
            yield line, (bound > plan.epsilon) == bool(fault)


def published(options: argparse.Namespace) -> Results:
    with scratch() as folder:
        model = folder / "task.py"
        model.write_text(PUBLISHED_MODELS[options.framework])
        accuracy, epsilon, record = _train(options.framework, 1, model=model, data=options.full, **PUBLISHED_JOB)
    (device,) = record["privacy"]["devices"].values()
    plan = f"{device['steps']} steps with noise {device['noise']}, in {record['seconds']:.0f} s"
    line = f"Tramèr and Boneh's job: accuracy {accuracy:.4f} at epsilon {epsilon:.4f}, after {plan}"
    yield line, accuracy >= PUBLISHED - MARGIN and epsilon <= PUBLISHED_EPSILON


def _train(framework: str, devices: int, **settings: Any) -> tuple[float, float, dict[str, Any]]:
    """Return a run's accuracy, the epsilon that it spent, and its record."""
    texts = {key: json.dumps(each) if isinstance(each, dict) else each for key, each in settings.items()}
    with scratch() as folder:
        (folder / "fleet.yaml").write_text(f"framework: {framework}\n")
        record, _ = fleet_local(folder / "run", devices, **texts)
    return record["metrics"]["accuracy"], record["privacy"]["epsilon"], record


def main() -> None:
    checks = {check.__name__: check for check in (sample, audit, published)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=checks, action="append", help="run this check, and not all three")
    parser.add_argument("--framework", choices=PUBLISHED_MODELS, default="tensorflow")
    parser.add_argument("--full", type=Path, default=FULL_FASHION_MNIST, help="the folder of Fashion-MNIST's IDX files")
    options = parser.parse_args()
    options.full, chosen, missed = options.full.absolute(), options.only or list(checks), 0
    if "published" in chosen and not options.full.is_dir():
        parser.error(f"there is no folder {options.full}. Install Debian's dataset-fashion-mnist, or give --full")
    for name in chosen:
        for line, is_met in checks[name](options):
            print(line if is_met else f"{line}: MISSED", flush=True)
            missed += not is_met
    sys.exit(1 if missed else 0)


if __name__ == "__main__":
    main()

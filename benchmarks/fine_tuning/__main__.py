"""Times the rounds of fine-tuning a head on a frozen ResNet-18, with the cache of features and without it.

In Keras the other side is Meadow 0.2. That release has no PyTorch, so there it is this checkout with the cache off.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.common import scratch
from benchmarks.fine_tuning import job
from benchmarks.speed.figures import table
from benchmarks.versions import Version, versions
from meadow.trainer.front.options import FOLDER_VARIABLE, LIMIT_VARIABLE

FLEET = [sys.executable, "-P", "-c", "from fleet.cli.main import main; main()"]
TIMES_FASTER, MOST_DIFFERENCE, MOST_BEHIND_KERAS = 10, 1e-4, 0.03


class Outcome(NamedTuple):
    seconds: list[float]  # of each round
    weights: np.ndarray
    accuracy: float


def train(version: Version, arguments: list[str], rounds: int) -> Outcome:
    """Run `fleet local`, with nothing in any cache."""
    with scratch() as folder:
        caches = {"XDG_CACHE_HOME": str(folder), FOLDER_VARIABLE: str(folder / "features"), LIMIT_VARIABLE: ""}
        command = [*FLEET, "local", "--json", f"--out={folder / 'run'}", *arguments]
        environment = os.environ | caches | version.environment
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"{version.title} failed:\n{done.stdout}{done.stderr}")
        lines = [json.loads(line) for line in (folder / "run/rounds.jsonl").read_text().splitlines()]
        weights = np.load(folder / f"run/checkpoints/round-{rounds:06}.npz")["weights"]
    seconds = [line["seconds"] for line in lines]
    print(f"{version.title}: {seconds} s", file=sys.stderr)
    return Outcome(seconds, weights, lines[-1]["metrics"]["accuracy"])


def compare(
    name: str, sides: tuple[Version, Version], arguments: list[str], options: argparse.Namespace
) -> tuple[list[list[str]], list[str], float]:
    """Return the table's rows, the bars that were missed, and the accuracy with the cache."""
    runs = [[train(side, arguments, options.rounds) for side in sides] for _ in range(options.runs)]
    whole, cached = (np.median([pair[at].seconds for pair in runs], 0) for at in (0, 1))
    accuracies = [statistics.median(pair[at].accuracy for pair in runs) for at in (0, 1)]
    difference, gains = max(np.abs(old.weights - new.weights).max() for old, new in runs), whole / cached
    rows = [
        [f"{name}, {sides[0].title}", *(f"{each:.2f} s" for each in whole), f"{accuracies[0]:.3f}", ""],
        [
            f"{name}, {sides[1].title}",
            *(f"{each:.2f} s" for each in cached),
            f"{accuracies[1]:.3f}",
            f"{difference:.1e}",
        ],
        ["Times faster", *(f"{each:.1f}" for each in gains), "", ""],
    ]
    missed = [f"{name}: a round after the first is only {min(gains[1:]):.1f} times faster"] * int(
        min(gains[1:]) < TIMES_FASTER
    )
    missed += [f"{name}: the weights differ by {difference:.1e}"] * int(not difference <= MOST_DIFFERENCE)
    return rows, missed, accuracies[1]


def read_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.fine_tuning", description=__doc__)
    parser.add_argument("--framework", choices=["tensorflow", "pytorch"], help="measure only this one")
    parser.add_argument("--devices", type=int, default=2)
    parser.add_argument("--images", type=int, default=2000, help="to train on, a device. A fifth as many are for tests")
    parser.add_argument("--size", type=int, default=64, help="of an image's side. Larger images gain more")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()
    if options.rounds < 2:
        parser.error("--rounds must be at least 2")
    return options


def main() -> None:
    options = read_options()
    rows, missed, count = [], [], options.images * options.devices
    with scratch() as folder, versions() as (old, new):
        images = job.write_images(folder / "images.npz", options.size, count, count // 5)
        settings = job.SETTINGS | {"data": images, "rounds": options.rounds}
        shared = [f"--devices={options.devices}", *(f"--set=training.{key}={each}" for key, each in settings.items())]
        if options.framework != "pytorch":
            task = job.write_task(folder / "keras", options.size)
            weights = job.import_weights(task, folder / "imported.weights.h5", options.size)
            arguments = [*shared, f"--set=training.model={task}", f"--from={weights}"]
            rows, missed, accuracy = compare("Keras", (old, new), arguments, options)
            script, rest = Path(__file__).with_name("plain_keras.py"), (options.devices, options.rounds)
            plain = new.run(script, task, weights, images, *rest, json.dumps(job.SETTINGS))
            for title, key in (("The head before training", "before"), ("The head in plain Keras", "after")):
                rows.append([title, *[""] * options.rounds, f"{plain[key]:.3f}", ""])
            if accuracy < max(plain["after"] - MOST_BEHIND_KERAS, 2 * plain["before"]):
                missed.append(f"Keras: the head reached {accuracy:.3f}, and {plain['after']:.3f} in plain Keras")
        if options.framework != "tensorflow":
            task = job.write_pytorch_task(folder / "pytorch")
            weights = job.import_weights(task, folder / "imported.pt", options.size)
            arguments = [*shared, "--set=framework=pytorch", f"--set=training.model={task}", f"--from={weights}"]
            sides = Version("without the cache", new.environment | {LIMIT_VARIABLE: "0"}), new._replace(title="with it")
            more, also_missed, _ = compare("PyTorch", sides, arguments, options)
            rows, missed = rows + more, missed + also_missed
    rounds = [f"Round {number + 1}" for number in range(options.rounds)]
    print(table(["", *rounds, "Accuracy", "Largest difference in a weight"], *rows))
    sys.exit("\n".join(missed) or None)


if __name__ == "__main__":
    main()

"""The built-in model for sound on the Free Spoken Digit Dataset, with a device for each of six speakers."""

import shutil
from pathlib import Path

import numpy as np

from benchmarks.edge_jobs.bench import Bench, Figures

SPEAKERS = 6
JOB = {"data": "clips", "partition": {"scheme": "natural", "by": "folder"}, "rounds": 30, "epochs": 3}


def measure(bench: Bench) -> Figures:
    """Hold out a fifth of each speaker's takes of each digit. The export's accuracy is counted here, from the files."""
    random, top = np.random.default_rng(bench.seed), bench.data / "spoken-digits"
    for folder in sorted(top.glob("*/[0-9]")):
        takes = sorted(folder.glob("*.wav"))
        for rank, place in enumerate(random.permutation(len(takes))):
            copy = bench.folder / "clips" / ("test" if rank < len(takes) / 5 else "train") / folder.relative_to(top)
            copy.mkdir(parents=True, exist_ok=True)
            shutil.copy(takes[place], copy)
    record = bench.train("run", SPEAKERS, **JOB)
    found = bench.predict(bench.fleet("export", "run", "--format=litert")["folder"], "clips/test")
    is_right = [str(each["class"]) == Path(each["input"]).parent.name for each in found]
    return {"accuracy": record["metrics"]["accuracy"], "LiteRT": np.mean(is_right)}


def bars(mean: Figures) -> dict[str, bool]:
    return {
        "0.90 or more": mean["accuracy"] >= 0.9,
        "the same from LiteRT": abs(mean["accuracy"] - mean["LiteRT"]) < 1e-4,
    }

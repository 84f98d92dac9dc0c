"""Accuracy of the default job, and of 3 rounds of 3 epochs on all of Fashion-MNIST, over three seeds."""

import argparse
import tempfile
from pathlib import Path

from benchmarks.common import FULL_FASHION_MNIST, fleet_local

SEEDS = (0, 1, 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--full", type=Path, default=FULL_FASHION_MNIST, help="its IDX files")
    full = parser.parse_args().full.absolute()
    jobs = {"Default job": (3, {}), "Full Fashion-MNIST": (2, {"data": full, "rounds": 3, "epochs": 3})}
    for name, (devices, settings) in jobs.items():
        for seed in SEEDS:
            with tempfile.TemporaryDirectory() as folder:
                record, _ = fleet_local(Path(folder, "run"), devices, seed=seed, **settings)
            print(f"{name}, seed {seed}: accuracy {record['metrics']['accuracy']:.4f} in {record['seconds']:.0f} s")


if __name__ == "__main__":
    main()

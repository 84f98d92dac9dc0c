"""Trains the reference job, and prints each round's seconds. Either version of Meadow can run this file.

It takes `ROUNDS SHARE...`.
"""

import json
import sys
import tempfile
from pathlib import Path

from benchmarks.rig import rig


def main() -> None:
    rounds, shares = int(sys.argv[1]), list(map(Path, sys.argv[2:]))
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, rig(Path(folder)) as fleet:
        for share in shares:
            fleet.add_device(share.stem, share)
        # The first line holds the start-up, and the last only an evaluation.
        lines = fleet.train(model="cnn", rounds=rounds + 2, batch_size=128).read_rounds()[1:-1]
    phases = [[device["telemetry"]["seconds"] for device in line["devices"].values()] for line in lines]
    computing = [max(each["training"] + each["evaluating"] for each in devices) for devices in phases]
    print(json.dumps({"round": [line["seconds"] for line in lines], "computing": computing}))


if __name__ == "__main__":
    main()

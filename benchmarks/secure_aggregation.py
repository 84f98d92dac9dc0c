"""What secure aggregation costs the reference job, and a round of 300 nodes. Exits with 1 if either misses its bar."""

import argparse
import sys
from pathlib import Path
from statistics import median

from benchmarks.common import scratch, write_shares
from benchmarks.rig import rig
from benchmarks.speed.figures import table
from benchmarks.speed.reference import ROUNDS, TEST, TRAIN

DEVICES, MOST_SLOWER = 3, 1.5
NODES, MOST_SECONDS = 300, 30.0
SWARM_ROUNDS = 3


def reference_job(folder: Path, repeats: int) -> dict[bool, float]:
    """Return a round's median seconds without and with secure aggregation. The runs alternate on the same devices."""
    seconds: dict[bool, list[float]] = {False: [], True: []}
    with rig(folder) as fleet:
        for share in write_shares(folder, DEVICES, TRAIN, TEST):
            fleet.add_device(share.stem, share)
        for is_secure in (False, True) * repeats:
            run = fleet.train(rounds=ROUNDS + 1, batch_size=128, min_devices=DEVICES, secure_aggregation=is_secure)
            # Each of these lines holds one training and one evaluation.
            seconds[is_secure].append(median(line["seconds"] for line in run.read_rounds()[1:ROUNDS]))
    return {is_secure: median(each) for is_secure, each in seconds.items()}


def many_nodes(folder: Path, count: int) -> dict[bool, float]:
    """Return the seconds of the slowest round after the first, of nodes that train nothing. None may drop out."""
    seconds = {}
    with rig(folder) as fleet:
        fleet.add_swarm(count, [28, 28], processes=2)  # Python's threads would leave the second core idle
        for is_secure in (False, True):
            settings = {"rounds": SWARM_ROUNDS + 1, "evaluate_fraction": 0, "secure_aggregation": is_secure}
            lines = fleet.train(lambda *_: None, **settings).read_rounds()
            if lost := sum(
                count - sum("examples" in each["train"] for each in line["devices"].values()) for line in lines
            ):
                sys.exit(f"{lost} answers were lost")
            seconds[is_secure] = max(line["seconds"] for line in lines[1:])
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5, help="of each kind of reference run")
    parser.add_argument("--nodes", type=int, default=NODES)
    arguments = parser.parse_args()
    with scratch() as folder:
        job = reference_job(folder, arguments.repeats)
    with scratch() as folder:
        swarm = many_nodes(folder, arguments.nodes)
    rows = [
        (f"The reference job on {DEVICES} devices", job, MOST_SLOWER * job[False]),
        (f"{arguments.nodes} nodes that train nothing", swarm, MOST_SECONDS),
    ]
    shown = ([title, *(f"{each:.2f}" for each in (found[False], found[True], bar))] for title, found, bar in rows)
    print(table(["Seconds a round", "Plain", "Secure", "Bar"], *shown))
    if missed := [title for title, found, bar in rows if found[True] > bar]:
        sys.exit(f"Over the bar: {'; '.join(missed)}")


if __name__ == "__main__":
    main()

"""`compression: sparse` beside float32 on all of Fashion-MNIST: accuracy, message sizes, and a run's bytes on the wire.

For a short try: python -m benchmarks.speed.sparse --seeds 1 --rounds 3 --examples 500
"""

import argparse
import sys
from statistics import mean
from typing import NamedTuple

from benchmarks.common import scratch, write_shares
from benchmarks.rig import Rig, rig
from benchmarks.speed.figures import MissedBarError, spread, table
from benchmarks.speed.wire_bytes import Relay

DEVICES, ROUNDS, SEEDS, EXAMPLES = 2, 20, 3, 30_000
SMALLER, MOST_LOST = 30, 0.01
MISSED = f"sparse must make messages {SMALLER} times smaller each way, and lose at most {MOST_LOST} of accuracy."


class Found(NamedTuple):
    accuracy: float
    down: float  # the mean bytes of a request, from round 2 on
    up: float  # and of a reply
    wire: float  # one device's bytes in the whole run


def train(fleet: Rig, relay: Relay, kind: str, seed: int, rounds: int) -> Found:
    before = sum(relay.sizes)
    run = fleet.train(rounds=rounds, batch_size=64, compression=kind, seed=seed)
    # Round 1 has the first weights, whole, and the last line also holds the final evaluation.
    costs = [device["telemetry"] for line in run.read_rounds()[1:-1] for device in line["devices"].values()]
    down, up = (mean(cost[way] for cost in costs) for way in ("bytes_received", "bytes_sent"))
    found = Found(run.read()["metrics"]["accuracy"], down, up, (sum(relay.sizes) - before) / DEVICES)
    print(kind, f"seed {seed}:", found, file=sys.stderr, flush=True)
    return found


def compare(seeds: int = SEEDS, rounds: int = ROUNDS, examples: int = EXAMPLES) -> tuple[str, bool]:
    """Return the table, and whether `sparse` meets its bar."""
    with scratch() as folder, rig(folder) as fleet:
        relay = Relay(fleet.port)
        for share in write_shares(folder, DEVICES, examples, examples // 6):
            fleet.add_device(share.stem, share, relay.port)
        runs = {kind: [train(fleet, relay, kind, seed, rounds) for seed in range(seeds)] for kind in ("sparse", "none")}
    sparse, plain = (Found(*map(mean, zip(*each, strict=True))) for each in runs.values())
    smaller = [whole / small for whole, small in zip(plain[1:], sparse[1:], strict=True)]
    text = table(
        ["`compression`", "Accuracy", "kB in a request", "kB in a reply", "kB on the wire, whole run"],
        *(
            [f"`{kind}`", spread([run.accuracy for run in runs[kind]], 4), *(f"{size / 1000:,.1f}" for size in sizes)]
            for kind, sizes in (("none", plain[1:]), ("sparse", sparse[1:]))
        ),
        ["Times smaller", "", *(f"{times:.1f}" for times in smaller)],
    )
    return text, min(smaller[:2]) >= SMALLER and plain.accuracy - sparse.accuracy <= MOST_LOST


def measure(repeats: int) -> str:
    text, is_met = compare()
    if not is_met:
        raise MissedBarError(MISSED, text)
    return text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=SEEDS)
    parser.add_argument("--rounds", type=int, default=ROUNDS, help="3 or more")
    parser.add_argument("--examples", type=int, default=EXAMPLES, help="on each device")
    text, is_met = compare(**vars(parser.parse_args()))
    print(text)
    if not is_met:
        sys.exit(MISSED)


if __name__ == "__main__":
    main()

"""Accuracy on all of Fashion-MNIST, and the size of the messages, with each kind of `compression`."""

from statistics import mean

from benchmarks.common import scratch, write_shares
from benchmarks.rig import Rig, rig
from benchmarks.speed.figures import spread, table

KINDS = ("none", "float16", "int8", "sparse")
SEEDS = (0, 1, 2)
DEVICES, ROUNDS = 2, 4


def train(fleet: Rig, kind: str, seed: int) -> tuple[float, float]:
    """Return a run's accuracy, and the bytes that a device sends and receives in a round, from round 2 on."""
    run = fleet.train(rounds=ROUNDS, batch_size=64, compression=kind, seed=seed)
    # The last line also holds the final evaluation.
    costs = [device["telemetry"] for line in run.read_rounds()[1:-1] for device in line["devices"].values()]
    return run.read()["metrics"]["accuracy"], mean(cost["bytes_sent"] + cost["bytes_received"] for cost in costs)


def measure(repeats: int) -> str:
    with scratch() as folder, rig(folder) as fleet:
        for share in write_shares(folder, DEVICES, 30_000, 5_000):
            fleet.add_device(share.stem, share)
        found = {kind: list(zip(*(train(fleet, kind, seed) for seed in SEEDS), strict=True)) for kind in KINDS}
    plain = mean(found["none"][1])
    return table(
        ["`compression`", "Accuracy", "kB in messages", "Relative to `none`"],
        *(
            [f"`{kind}`", spread(accuracy, 4), f"{mean(sizes) / 1000:.1f}", f"{mean(sizes) / plain:.3f}"]
            for kind, (accuracy, sizes) in found.items()
        ),
    )

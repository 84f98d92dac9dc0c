"""The server's memory under FedAvg with a 14 MB model, by the fleet's size and by round."""

import re
from pathlib import Path

from benchmarks.common import scratch
from benchmarks.rig import rig
from benchmarks.speed.figures import MB, member, spread, table

SIZES = (3, 30)
INPUTS = [17_300]  # `mlp` then has 3.5 million weights
ROUNDS, COMPARED = 14, 4
PROCESSES = {"The round loop": "server.preloaded_loop", "The SuperLink": "flower.superlink:main"}


def peaks(count: int) -> dict[str, list[float]]:
    """Return each server process's peak memory in MB, for each round from the second."""
    found: dict[str, list[float]] = {name: [] for name in PROCESSES}

    def read(_: object, number: int) -> None:
        for name, word in PROCESSES.items() if number < ROUNDS else ():
            process = Path("/proc", str(member(fleet.server, word).pid))
            found[name].append(int(re.findall(r"VmHWM:\s*(\d+)", (process / "status").read_text())[0]) * 1024 / MB)
            (process / "clear_refs").write_text("5")  # resets VmHWM

    with scratch() as folder, rig(folder) as fleet:
        fleet.add_swarm(count, INPUTS)
        fleet.train(read, model="mlp", rounds=ROUNDS + 1, evaluate_fraction=0)
    return {name: values[1:] for name, values in found.items()}


def measure(repeats: int) -> str:
    found = {count: peaks(count) for count in SIZES}
    return table(
        [
            "Peak of a round, in MB",
            "Devices",
            f"Rounds 2 to {COMPARED + 1}",
            f"Rounds {ROUNDS - COMPARED} to {ROUNDS - 1}",
        ],
        *(
            [name, count, spread(found[count][name][:COMPARED], 0), spread(found[count][name][-COMPARED:], 0)]
            for name in PROCESSES
            for count in SIZES
        ),
    )

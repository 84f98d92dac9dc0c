"""The server's CPU time for each node, in joining and in a round, with 300 and 1,000 nodes, beside Meadow 0.2.

The exit status is 1 if a node is lost or refused, or if at the larger size a node costs more than at the smaller one,
or more than two thirds of what it costs Meadow 0.2.
"""

import argparse
import json
import os
import resource
import sys
import time
from contextlib import chdir
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.common import scratch, wait_for
from benchmarks.rig import rig
from benchmarks.speed.figures import cpu_seconds, table

COSTS = {"joining": "in joining", "round": "in a round"}
# The threads of Meadow 0.2's swarm can starve, which is no fault of its server. They get our swarm's setting.
SAME_SWARM = "import sys; sys.setswitchinterval = lambda _, set_to=sys.setswitchinterval: set_to(600)"
SHARE_OF_OLD = 2 / 3
QUIET = 0.03  # CPU seconds a second, below which the server has finished starting

Figures = dict[str, float]


def measure(nodes: int, rounds: int) -> Figures:
    """Return the milliseconds of CPU for each node, and the count of nodes that were refused or left out of a round."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)  # for the swarm
    spent: list[float] = []
    with scratch() as folder, chdir(folder), rig(folder) as fleet:  # in the checkout, 0.2 would import our swarm
        (folder / "sitecustomize.py").write_text(SAME_SWARM)
        os.environ["PYTHONPATH"] = os.pathsep.join([str(folder), *sys.path])
        wait_for(lambda: _is_quiet(fleet.server), fleet.server)
        before = cpu_seconds(fleet.server)
        fleet.add_swarm(nodes, [28, 28])
        joining = cpu_seconds(fleet.server) - before

        def note_round(_: object, number: int) -> bool:
            spent.append(cpu_seconds(fleet.server))
            return number > rounds

        # Round 1 is not timed, since it loads TensorFlow.
        run = fleet.train(note_round, rounds=rounds + 5, evaluate_fraction=0)
        lines = run.read_rounds()[: rounds + 1]
    trained = [{name for name, each in line["devices"].items() if "left_out" not in each["train"]} for line in lines]
    return {
        "joining": 1000 * joining / nodes,
        "round": 1000 * (spent[rounds] - spent[0]) / rounds / nodes,
        "lost": nodes - len(set.intersection(*trained)),
    }


def _is_quiet(server: Any) -> bool:
    before = cpu_seconds(server)
    time.sleep(2)
    return cpu_seconds(server) - before < 2 * QUIET


def compare(sizes: list[int], rounds: int, repeats: int) -> list[str]:
    """Print the table, and return the bars that were missed."""
    from benchmarks.versions import versions  # Meadow 0.2, which also runs this file, has no such module

    runs: dict[tuple[str, int], list[Figures]] = {}
    with versions() as (old, new):
        for _ in range(repeats):
            for size in sizes:
                for version in (old, new):
                    figures = version.run(Path(__file__), "--measure", size, "--rounds", rounds)
                    print(version.title, size, figures, file=sys.stderr)
                    runs.setdefault((version.title, size), []).append(figures)
    costs = {key: {cost: median(run[cost] for run in each) for cost in COSTS} for key, each in runs.items()}
    lost = {key: sum(run["lost"] for run in each) for key, each in runs.items()}
    print(
        table(
            ["", "Nodes", *(f"CPU ms for each node, {words}" for words in COSTS.values()), "Lost or refused, in all"],
            *([key[0], f"{key[1]:,}", *(f"{costs[key][cost]:.1f}" for cost in COSTS), lost[key]] for key in runs),
        )
    )
    few, many = sizes
    missed = [f"nodes were lost or refused, of {size:,}" for size in sizes if lost[new.title, size]]
    for cost, words in COSTS.items():
        if costs[new.title, many][cost] > costs[new.title, few][cost]:
            missed.append(f"{words}, a node costs more among {many:,} than among {few:,}")
        if costs[new.title, many][cost] > SHARE_OF_OLD * costs[old.title, many][cost]:
            missed.append(f"{words}, a node does not cost a third less than in {old.title}")
    return missed


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.thousand_nodes", description=__doc__)
    parser.add_argument("--sizes", type=int, nargs=2, default=[300, 1000])
    parser.add_argument("--rounds", type=int, default=4, help="to time in each run")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--measure", type=int, metavar="NODES", help="make one run of one version, and print its JSON")
    arguments = parser.parse_args()
    if arguments.measure:
        print(json.dumps(measure(arguments.measure, arguments.rounds)))
    elif missed := compare(arguments.sizes, arguments.rounds, arguments.repeats):
        sys.exit(f"Missed: {'; '.join(missed)}")


if __name__ == "__main__":
    main()

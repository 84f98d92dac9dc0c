"""300 rounds in containers, twice: undisturbed to measure growth, then with kills. `python -m benchmarks.soak`."""

import argparse
import random
import time
from collections import Counter

from tests.faults.field import Field, Machine, Run, build_images, docker

JOB = {"strategy": "fedadam", "min_devices": 3}  # every device in every round, so that both runs must end alike
MEMORY = "cat /proc/[0-9]*/smaps_rollup 2>/dev/null | awk '/^Pss:/ {sum += $2} END {print sum}'"
DISK = "du -sk --exclude=rounds.jsonl /state /tmp | awk '{sum += $1} END {print sum}'"
MOST_GROWTH = 0.10


def sizes(machine: Machine) -> dict[str, int]:
    """Return the machine's memory and disk use in kB. The disk includes the container's log."""
    memory, disk = (int(docker("exec", machine.container, "sh", "-c", script)) for script in (MEMORY, DISK))
    return {f"{machine.name} memory": memory, f"{machine.name} disk": disk + len(machine.log()) // 1024}


def sizes_at(field: Field, run: Run, number: int) -> dict[str, int]:
    """Measure near round `number` while one device is paused, so that all readings are of the same point in a round."""
    run.wait(lambda: run.done() >= number - 2, limit=3000)
    field.devices["c"].hold()
    time.sleep(1)
    print(f"Measuring in round {run.done() + 2}")
    found = sizes(field.server) | sizes(field.devices["a"])
    field.devices["c"].release()
    return found


def undisturbed(field: Field, rounds: int) -> tuple[list[float], bool]:
    run = field.train(rounds=rounds, **JOB)
    early, late = sizes_at(field, run, 30), sizes_at(field, run, rounds - 3)
    weights = run.finish()
    for what, size in early.items():
        print(f"{what:14} {size / 1024:7.1f} MB, then {late[what] / 1024:7.1f} MB  {late[what] / size - 1:+.1%}")
    return weights, all(late[what] < size * (1 + MOST_GROWTH) for what, size in early.items())


def with_kills(field: Field, rounds: int, seed: int) -> list[float]:
    run, dice, kills = field.train(rounds=rounds, **JOB), random.Random(seed), Counter[str]()
    for number in sorted(dice.sample(range(1, rounds - 10), rounds // 12)):
        device, delay = dice.choice(list(field.devices.values())), dice.random() / 2
        victim = dice.choice(["node", "node", "trainer", "trainer", "server", "SuperLink", "round loop"])
        run.wait(lambda goal=number: run.done() >= goal, limit=600)
        time.sleep(delay)
        if victim in ("node", "server"):
            (machine := device if victim == "node" else field.server).do("kill")
            machine.do("start")
            kills[victim] += 1
        else:
            kills[victim] += (device if victim == "trainer" else field.server).kill(victim)
    weights = run.finish(limit=1200)  # this fails if a round is missing or recorded twice
    print(f"{rounds} rounds, each once, after these kills: {dict(kills)}")
    return weights


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--base", default="debian:trixie-slim")
    arguments = parser.parse_args()
    build_images(arguments.base)
    with Field(["a", "b", "c"]) as field:
        started = time.monotonic()
        calm, is_flat = undisturbed(field, arguments.rounds)
        print(f"Undisturbed: {time.monotonic() - started:.0f} s")
        started = time.monotonic()
        rough = with_kills(field, arguments.rounds, arguments.seed)
        print(f"With kills: {time.monotonic() - started:.0f} s")
    print(f"The final weights differ by {max(abs(one - other) for one, other in zip(calm, rough, strict=True)):g}")
    raise SystemExit(0 if is_flat and calm == rough else 1)


if __name__ == "__main__":
    main()

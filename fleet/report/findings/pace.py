"""Finds the straggler, which is the device that the others wait for, and why it is slow."""

from collections import Counter

import numpy as np

from fleet.report.findings.finding import Finding
from fleet.report.grid import PHASES, Grid, Values, highest, median, present
from fleet.report.run import Run
from fleet.report.words import amount, count, duration, some

SLOWER = 1.25  # a straggler takes at least this many times as long as the others
SHARE_OF_ROUND = 0.1  # waiting for a straggler costs at least this share of a round


def straggler(run: Run) -> Finding | None:
    grid = run.grid
    busy = grid["seconds/busy"]
    lost, last = np.zeros(len(grid.devices)), np.zeros(len(grid.devices), int)
    late = sorted({(fault.round, fault.device) for fault in grid.faults if fault.code == "late"})
    late_rounds = {number for number, _ in late}
    excess = highest(busy, 1) - median(busy, 1)
    # The first round is left out where it can be: it builds the model and fills the caches.
    timed = [index for index in range(1 if run.rounds > 2 else 0, run.rounds) if present(busy[index]).sum() > 1]
    for index in timed:
        if index + 1 not in late_rounds:
            place = np.nanargmax(busy[index])
            lost[place] += excess[index]
            last[place] += 1
    usual = np.nan_to_num(median(busy, 1))
    overdue: dict[str, float] = {}
    for number, name in late:
        overdue[name] = overdue.get(name, 0) + max(0, run.seconds[number - 1] - usual[number - 1])
    if overdue and max(overdue.values()) >= lost.max():
        return _late(max(overdue, key=overdue.__getitem__), late, run.rounds)
    if not last.any():
        return None
    slowest = int(np.lexsort((last, lost))[-1])
    name = grid.devices[slowest]
    own, others = _against_others(grid, busy, slowest)
    if own < SLOWER * others or own - others < SHARE_OF_ROUND * np.median(run.seconds):
        detail = f"The slowest, {name}, works for {duration(own)} a round, and the others for {duration(others)}."
        return Finding("straggler", "good", "No device holds up the rounds", detail)
    detail = (
        f"It finished last in {last[slowest]} of {count(len(timed), 'round')}{' after the first' * (run.rounds > 2)}. "
        f"It works for {duration(own)} a round, and the others for {duration(others)}. "
        + _why(grid, slowest, run.is_private)
    )
    return Finding("straggler", "warning", f"{name} holds up the rounds", detail, name)


def _late(name: str, late: list[tuple[int, str]], rounds: int) -> Finding:
    misses = Counter(device for _, device in late)
    detail = (
        f"It missed the deadline in {misses.pop(name)} of {count(rounds, 'round')}, and the others waited until then."
    )
    if misses:
        detail += f" {some([device for device, _ in misses.most_common()])} missed it too."
    return Finding("straggler", "warning", f"{name} holds up the rounds", detail, name)


def _against_others(grid: Grid, values: Values, place: int) -> tuple[float, float]:
    """Return the device's median, and the median of the others. Only devices that train count, if there are any."""
    typical = median(values)
    others = present(typical) & (np.arange(len(typical)) != place)
    training = others & present(grid["examples/train"]).any(0)
    return float(typical[place]), float(median(typical[training if training.any() else others]))


def _why(grid: Grid, place: int, is_private: bool) -> str:
    spent = {phase: _against_others(grid, grid[f"seconds/{phase}"], place) for phase in PHASES if phase != "waiting"}
    extra = {phase: own - np.nan_to_num(others) for phase, (own, others) in spent.items() if not np.isnan(own)}
    phase = max(extra, key=extra.__getitem__)
    if phase == "preparing":
        return "The time goes into preparing its data and the model."
    if phase in ("receiving", "sending"):
        moved = median(grid["bytes_sent" if phase == "sending" else "bytes_received"])[place]
        rate = f", at {amount(moved / spent[phase][0], 'B/s')}" if moved > 0 and spent[phase][0] else ""
        return f"The time goes into {phase}{rate}, so look at its network."
    causes = _computing_causes(grid, place, phase, "about " * (is_private and phase == "training"))
    return f"The time goes into {phase}{': ' if causes else ''}{'; '.join(causes)}."


def _computing_causes(grid: Grid, place: int, phase: str, about: str) -> list[str]:
    name, causes = grid.devices[place], []
    examples = grid["examples/train" if phase == "training" else "examples/test"]
    own, others = _against_others(grid, examples, place)
    if own > SLOWER * others:
        causes.append(f"it has {about}{count(own, 'example')} to the others' {others:,.0f}")
    own, others = _against_others(grid, grid[f"seconds/{phase}"] / np.maximum(examples, 1), place)
    if own > SLOWER * others > 0:
        causes.append(f"it takes {own / others:.1f} times as long over each example")
        on_gpu = {device for device, where in grid.computed_on.items() if "gpu" in where.lower()}
        if name not in on_gpu and len(on_gpu) * 2 >= len(grid.computed_on) - 1 > 0:
            causes.append("it computes on its CPU, and most others on a GPU")
    if throttled := grid.throttling.get(name):
        causes.append(f"it was throttled in {count(len(throttled), 'round')}")
    return causes

"""A run's figures as tables, which the page, the CSV files and TensorBoard share. None stands for what is absent."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from fleet.report.gains import final_scores, gains
from fleet.report.grid import PHASES, Fault, highest, listed, median, present, total
from fleet.report.run import Run, under

Table = dict[str, list[Any]]  # by column

SUMMED = ("bytes_received", "bytes_sent", "energy_joules")


def rounds(run: Run) -> Table:
    table: Table = {
        "round": list(range(1, run.rounds + 1)),
        "seconds": list(run.seconds),
        "elapsed_seconds": np.cumsum(run.seconds).round(3).tolist(),
        **{key: listed(run.curve(key)) for key in run.curve_keys()},
        "devices_trained": present(run.grid["examples/train"]).sum(1).tolist(),
        "devices_evaluated": present(run.grid["examples/test"]).sum(1).tolist(),
        **{key: listed(total(run.grid[key], 1).round(3)) for key in SUMMED},
    }
    return without_empty(table)


def devices(run: Run) -> Table:
    grid, names = run.grid, run.grid.devices
    missed = Counter(name for name, _ in {(fault.device, fault.round) for fault in grid.faults})
    sat_out = Counter(name for name, _ in {(each.device, each.round) for each in grid.sat_out})
    scored_in = present(grid["examples/test"]) * np.arange(1, run.rounds + 1)[:, None]
    last_scored = scored_in[: run.best_round].max(0, initial=0)
    roles = dict.fromkeys(grid.light, "light") | dict.fromkeys(grid.evaluate_only, "evaluate")
    table: Table = {
        "device": list(names),
        "role": [roles.get(name) for name in names],
    }
    for metric, scores in under("test", grid.columns).items():
        table[f"test/{metric}"] = listed(np.where(last_scored, scores[last_scored - 1, np.arange(len(names))], np.nan))
    alone = [getattr(run.alone.get(name), "alone", {}) for name in names]
    final = [final_scores(run, name) if own else {} for name, own in zip(names, alone, strict=True)]
    gained = [{metric: round(gain, 9) for metric, gain in each.items()} for each in map(gains, final, alone)]
    table |= _by_metric("gain", gained)
    table["scored_in_round"] = [number or None for number in last_scored.tolist()]
    table |= _by_metric("alone", alone)
    table |= _by_metric("federated", [getattr(run.alone.get(name), "federated", {}) for name in names])
    table |= _by_metric("final", final) if run.personal else {}
    table["not_compared"] = [getattr(run.alone.get(name), "reason", None) or None for name in names]
    for part in ("train", "test"):
        held = [getattr(run.holdings.get(name), part, None) for name in names]
        seen = listed(highest(grid[f"examples/{part}"]))
        table[f"examples/{part}"] = [other if known is None else known for known, other in zip(held, seen, strict=True)]
    table["rounds_trained"] = present(grid["examples/train"]).sum(0).tolist()
    table["rounds_missed"] = [missed[name] for name in names]
    table |= {"rounds_sat_out": [sat_out[name] for name in names]} if sat_out else {}
    for key in (*(f"seconds/{phase}" for phase in ("busy", *PHASES)), "examples_per_second", "cpu_load", "gpu_load"):
        table[key] = listed(median(grid[key]).round(6))
    table |= {key: listed(highest(grid[key])) for key in ("peak_memory_bytes", "temperature_c")}
    table["rounds_throttled"] = listed(total(grid["throttled"]))
    table |= {key: listed(total(grid[key]).round(3)) for key in SUMMED}
    table["computed_on"] = [grid.computed_on.get(name) for name in names]
    for framework, versions in grid.versions.items():
        table[framework] = [versions.get(name) for name in names]
    return {shown_key(run, key): values for key, values in without_empty(table).items()}


def shown_key(run: Run, key: str) -> str:
    """Return a column's name, which says so if its counts are not the true ones."""
    return "examples/train_noised" if run.is_private and key == "examples/train" else key


def _by_metric(kind: str, scores: Sequence[Mapping[str, float]]) -> Table:
    return {f"{kind}/{metric}": [each.get(metric) for each in scores] for metric in sorted(set().union(*scores))}


def device_rounds(run: Run) -> Table:
    """Return a row for each round and device that has a figure."""
    grid = run.grid
    if not grid.columns:
        return {}
    indices, places = np.nonzero(np.any([present(values) for values in grid.columns.values()], 0))
    table: Table = {"round": (indices + 1).tolist(), "device": [grid.devices[place] for place in places]}
    table |= {shown_key(run, key): listed(values[indices, places].round(9)) for key, values in grid.columns.items()}
    table["throttled_by"] = [
        " ".join(grid.throttling.get(name, {}).get(number, ())) or None
        for number, name in zip(table["round"], table["device"], strict=True)
    ]
    return without_empty(table)


def labels(run: Run) -> Table:
    rows = [(name, str(label), n) for name, holding in run.holdings.items() for label, n in holding.labels or ()]
    return from_rows(("device", "class", "examples/test" if run.is_private else "examples"), rows)


def confusion(run: Run) -> Table:
    cells = run.confusion.cells if run.confusion else []
    rows = [(run.classes[true], run.classes[predicted], examples) for true, predicted, examples in cells]
    return from_rows(("true", "predicted", "examples"), rows)


def faults(run: Run) -> Table:
    return from_rows(list(Fault.__annotations__), [tuple(vars(fault).values()) for fault in run.grid.faults])


def notices(run: Run) -> Table:
    return from_rows(("time", "text"), run.notices)


def settings(run: Run) -> Table:
    record = run.record
    local: Mapping[str, Any] = record.get("local") or {}
    described = {
        **record["settings"],
        "devices": len(run.grid.devices) or local.get("devices"),
        **{key: record.get(key) or None for key in ("centralized", "server_data", "started_from", "only", "overrides")},
        "versions": (record.get("versions") or {}) | {"devices": _device_versions(run)},
    }
    return from_rows(("setting", "value"), list(_flattened(described)))


def _device_versions(run: Run) -> dict[str, str | None]:
    return {run.framework: ", ".join(sorted(set(run.grid.versions[run.framework].values()))) or None}


def _flattened(nested: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in nested.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        elif value not in (None, []):
            yield f"{prefix}{key}", value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def from_rows(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> Table:
    return {name: [row[place] for row in rows] for place, name in enumerate(header)} if rows else {}


def from_dicts(rows: Sequence[Mapping[str, Any]]) -> Table:
    return without_empty({key: [row.get(key) for row in rows] for key in dict.fromkeys(k for row in rows for k in row)})


def without_empty(table: Table) -> Table:
    return {key: values for key, values in table.items() if any(value is not None for value in values)}

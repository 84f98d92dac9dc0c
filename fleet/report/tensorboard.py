"""The report's figures as TensorBoard logs, a folder for each run."""

import re
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from tensorboardX import SummaryWriter  # type: ignore[import-untyped, unused-ignore]

from fleet.report import condition_tables, digest, job_tables, tables
from fleet.report.findings.finding import Finding
from fleet.report.grid import present
from fleet.report.run import Run

SUFFIX = ".meadow"
DEVICES_WITH_CURVES = 20  # more curves would swamp TensorBoard, so a larger fleet gets only histograms


def write_tensorboard(runs: Sequence[Run], findings: Mapping[str, list[Finding]], folder: Path) -> None:
    for earlier in folder.glob(f"*/events.out.tfevents.*{SUFFIX}"):  # TensorBoard would draw old and new together
        earlier.unlink()
        with suppress(OSError):
            earlier.parent.rmdir()
    for run, name in zip(runs, _plain_names(run.name for run in runs), strict=True):
        (folder / name).mkdir(parents=True, exist_ok=True)
        with SummaryWriter(str((folder / name).absolute()), filename_suffix=SUFFIX, max_queue=1000) as writer:
            _write_curves(writer, run)
            _write_texts(writer, run, findings[run.name])


def _write_curves(writer: Any, run: Run) -> None:
    rounds, grid = tables.rounds(run), run.grid
    times = _started(run) + np.cumsum(run.seconds)
    keys = [key for key in rounds if key != "round"]
    for key, tag in zip(keys, _tags(keys), strict=True):
        for index, value in enumerate(rounds[key]):
            if value is not None:
                writer.add_scalar(tag if "/" in tag else f"round/{tag}", value, index + 1, times[index])
    with_curves = _plain_names(grid.devices) if len(grid.devices) <= DEVICES_WITH_CURVES else []
    for values, tag in zip(
        grid.columns.values(), _tags(tables.shown_key(run, key) for key in grid.columns), strict=True
    ):
        for index, row in enumerate(values):
            if present(row).any():
                writer.add_histogram(f"devices/{tag}", row[present(row)], index + 1, bins=20, walltime=times[index])
            for name, value in zip(with_curves, row, strict=False):
                if not np.isnan(value):
                    writer.add_scalar(f"device.{name}/{tag}", value, index + 1, times[index])


def _write_texts(writer: Any, run: Run, findings: list[Finding]) -> None:
    texts = {"findings": "\n".join(f"{finding.headline}. {finding.detail}" for finding in findings)}
    of_every_run = (tables.settings, tables.devices, tables.labels, tables.confusion, tables.faults)
    for make in (*of_every_run, *job_tables.TABLES, *condition_tables.TABLES):
        if table := make(run):
            rows = [list(table), *islice(zip(*table.values(), strict=True), digest.ROWS_SHOWN)]
            cells = [["" if cell is None else str(cell) for cell in row] for row in rows]
            widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
            texts[make.__name__] = "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
    for tag, text in texts.items():
        # TensorBoard reads Markdown, where only an indented block stays as it is.
        writer.add_text(tag, textwrap.indent(text.encode("utf-8", "replace").decode(), "    "), run.rounds)


def _started(run: Run) -> float:
    try:
        return datetime.fromisoformat(run.record["created"]).timestamp()
    except (KeyError, TypeError, ValueError):
        return 0


def _tags(keys: Iterable[str]) -> list[str]:
    return _distinct(re.sub(r"[^\w./-]", "_", key) for key in keys)


def _plain_names(names: Iterable[str]) -> list[str]:
    return _distinct(re.sub(r"[^\w.-]|^\.", "_", name)[:60] for name in names)


def _distinct(names: Iterable[str]) -> list[str]:
    taken: list[str] = []
    for name in names:
        while name in taken:
            name += "_"
        taken.append(name)
    return taken

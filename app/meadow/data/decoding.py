"""The context that every reader gets: where to write, how to read, and how to report progress and unreadable data."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from meadow.data import limits
from meadow.data.arrays import Array, ArrayWriter, Unlike
from meadow.data.dataset import Findings, Layout
from meadow.data.options import Reading
from meadow.data.overview import Overview
from meadow.errors import InputError, MeadowError
from meadow.text import printable

NAMED = 1000
SPARE_DISK = 50_000_000

# By part: `_train` and `_test`, or "" where the data has no parts. That key is also the suffix of the arrays' names.
Files = dict[str, list[Path]]
OnProgress = Callable[[float], None]


@dataclass
class Decoding:
    path: Path
    out: Path
    reading: Reading
    on_progress: OnProgress
    earlier: Path | None = None  # an older decoding of the same path
    layout: Layout = field(default_factory=Layout)
    findings: Findings = field(default_factory=Findings)
    users: dict[str, int] = field(default_factory=dict)
    series: dict[str, list[Array]] = field(default_factory=dict)  # by part, the last rows of each series' windows
    _writers: dict[str, ArrayWriter] = field(default_factory=dict)
    spans: dict[str, list[tuple[int, int]]] = field(default_factory=dict)  # by part, where each series starts and stops
    keys: dict[str, Array] = field(default_factory=dict)  # by part, each row's key, if the reader makes its own
    timed_keys: dict[str, Array] = field(default_factory=dict)  # keys that include the time, to tell equal rows apart
    unread: set[Path] = field(default_factory=set)  # files that were left out whole
    overview: Overview = field(default_factory=Overview)
    sides: Path | None = None  # the file that records which examples are for training, and which for testing
    lines: dict[str, Array] = field(default_factory=dict)  # by part, a key for each table row's file and line
    held_out: dict[str, Array] = field(default_factory=dict)  # under privacy, by part, which of a table's rows are

    def add(self, part: str, x: Array, y: Array, source: object, users: list[str] | str | None = None) -> None:
        """Append examples to a part. `users` names the user of each row, or one user for all rows."""
        if len(x) != len(y):
            raise InputError(f"{source} has {len(x):,} inputs, but {len(y):,} targets", "Give each example one target.")
        arrays = {"x": x, "y": y}
        if users is not None:
            owners = [
                self.users.setdefault(user, len(self.users)) for user in ([users] if isinstance(users, str) else users)
            ]
            arrays["users"] = np.broadcast_to(np.array(owners, np.int32), len(x))
            limits.require_at_most(len(self.users), limits.USERS, "users", self.path)
        limits.require_at_most(self.count(part) + len(x), limits.EXAMPLES, "examples", self.path)
        self.require_room(x.nbytes + y.nbytes)
        for name, rows in arrays.items():
            try:
                self._writers.setdefault(name + part, ArrayWriter(self.out / f"{name}{part}.npy")).append(rows)
            except Unlike as unlike:
                what = "inputs" if name == "x" else "targets"
                raise InputError(
                    f"{source}: the {what} are {unlike}", "Prepare all examples in the same way."
                ) from None

    def count(self, part: str) -> int:
        return self._writers[f"x{part}"].count if f"x{part}" in self._writers else 0

    def total(self) -> int:
        """Return the number of examples so far, in all parts."""
        return sum(writer.count for name, writer in self._writers.items() if name.startswith("x"))

    def convert_inputs(self, change: Callable[[Array], Array]) -> None:
        for name, writer in self._writers.items():
            if name.startswith("x"):
                writer.convert(change)

    def name_cell(self, place: str, reason: str) -> None:
        """Record a cell that is unreadable, and so is treated as missing."""
        self.findings.filled_cells += 1
        if len(self.findings.named_cells) < NAMED:
            self.findings.named_cells.append(f"{place}: {reason}")

    def leave_out(self, place: str, reason: str) -> None:
        self.findings.unreadable += 1
        if len(self.findings.named) < NAMED:
            self.findings.named.append(f"{place}: {reason}")

    def note(self, text: str) -> None:
        if text not in self.findings.notes and len(self.findings.notes) < NAMED:
            self.findings.notes.append(text)

    def require_mostly_readable(self, readable: int, what: str) -> None:
        if readable < max(self.findings.unreadable, 1):
            listing = "".join(f"\n  {printable(each)}" for each in self.findings.named[:5])
            problem = f"only {readable:,} of its {readable + self.findings.unreadable:,} {what} can be read"
            raise InputError(f"{self.path}: {problem}{listing}", f"Mend or remove those, or add {what}.")

    def require_room(self, needed: float) -> None:
        if (free := shutil.disk_usage(self.out).free) < needed + SPARE_DISK:
            size = "clip_length" if self.layout.sound else "image_size"
            raise MeadowError(
                f"decoding {self.path} needs {(needed + SPARE_DISK) / 1e6:,.0f} MB, and {free / 1e6:,.0f} MB are free",
                f"Free some space on the disk of {self.out.parent.parent}, or use less data or a smaller {size}.",
                "disk",
            )

    def shown(self, file: Path) -> str:
        """Return a file's name within the data, as text that is valid in a terminal and in JSON."""
        name = file.name if file == self.path else str(file.relative_to(self.path))
        return name.encode(errors="replace").decode()

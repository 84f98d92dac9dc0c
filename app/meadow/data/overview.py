"""How Meadow interpreted each column and file, so that the user can check every guess."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Literal, Self

from pydantic import BaseModel, Field

from meadow.data import limits
from meadow.text import printable

FILES_NAMED = 10
COLUMNS_SHOWN = 60
SIDES = {"train": "Training data", "test": "Test data", "both": "Split into training and test data"}

Role = Literal["input", "label", "time", "user", "ignored", "unused"]


class ColumnUse(BaseModel):
    name: str
    role: Role
    type: Literal["number", "category", "time", "empty"] | None = None  # None where it was not read
    missing: Annotated[float, Field(ge=0, le=1)] | None = None
    range: tuple[float, float] | None = None


class FileList(BaseModel):
    count: int
    names: Annotated[list[str], Field(max_length=FILES_NAMED)]

    def __str__(self) -> str:
        more = self.count - len(self.names)
        return ", ".join(self.names) + (f" and {more:,} more" if more > 0 else "")


class Overview(BaseModel):
    columns: Annotated[list[ColumnUse], Field(max_length=limits.COLUMNS)] = []
    files: dict[Literal["train", "test", "both"], FileList] = {}

    def without_ranges(self) -> Self:
        """Return a copy that may leave the device. It has no ranges, since their ends are individual readings."""
        return self.model_copy(update={"columns": [each.model_copy(update={"range": None}) for each in self.columns]})

    def lines(self) -> list[str]:
        return [*column_lines(self.columns), *self.file_lines()]

    def file_lines(self) -> list[str]:
        return [printable(f"{SIDES[side]}: {files}") for side, files in self.files.items()]


def column_lines(columns: Sequence[ColumnUse]) -> list[str]:
    """Return the lines of a table of the columns. If there are very many, only the first inputs are listed."""
    shown = [each for place, each in enumerate(columns) if place < COLUMNS_SHOWN or each.role != "input"]
    rows = [("Column", "Role", "Type", "Missing", "Range" * any(each.range for each in shown))] + [
        (
            printable(each.name),
            each.role,
            each.type or "",
            "" if each.missing is None else "<0.1%" if 0 < each.missing < 0.001 else f"{each.missing:.1%}",
            f"{each.range[0]:.6g} to {each.range[1]:.6g}" if each.range else "",
        )
        for each in shown[: 2 * COLUMNS_SHOWN]
    ]
    widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    more = len(columns) - len(rows) + 1
    return lines + [f"and {more:,} more, which fleet data inspect --json lists"] * bool(more) if columns else []


def fleet_lines(overviews: Mapping[str, tuple[Overview, int]]) -> list[str]:
    """Return one table of columns for all devices, then their files. Each overview comes with its example count."""
    uses: dict[tuple[str, Role, object], list[tuple[ColumnUse, int]]] = {}
    for overview, examples in overviews.values():
        for each in overview.columns:
            uses.setdefault((each.name.casefold(), each.role, each.type), []).append((each, max(examples, 1)))
    columns = []
    for alike in uses.values():
        missing = sum((each.missing or 0) * count for each, count in alike) / sum(count for _, count in alike)
        first = alike[0][0]
        columns.append(first if first.missing is None else first.model_copy(update={"missing": missing}))
    files = [f"{name}: {'. '.join(each.file_lines())}" for name, (each, _) in overviews.items() if each.files]
    more = len(files) - FILES_NAMED
    return column_lines(columns) + files[:FILES_NAMED] + [f"and the files of {more:,} more"] * (more > 0)

"""A JSON Lines file as a table: an object on each line, and a column for each key."""

import json
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from meadow.data import limits
from meadow.data.decoding import Decoding
from meadow.data.readers.header import USUAL_LABELS, Header, key_of, tidy, without_header
from meadow.data.readers.lines import Lines
from meadow.data.readers.log_files import LINES_LOOKED_AT, is_json_lines, is_surely_a_log
from meadow.data.readers.sheet import Row, Sheet


def open_sheet(file: Path, decoding: Decoding, inputs: Sequence[str] = ()) -> Sheet:
    start = () if is_surely_a_log(file) else islice(Lines(file, decoding.reading.encoding), LINES_LOOKED_AT)
    is_json = is_json_lines(file) or any(line.startswith('{"') for _, line in start)
    return (JsonSheet if is_json else Sheet)(file, decoding, inputs)


class JsonSheet(Sheet):
    """A JSON Lines file as a table. Columns are named like `outer.inner` and `list.0`. An absent key is a gap."""

    def _possible_headers(self) -> list[Header]:
        self._header_line, self._reports = 0, False
        reading = self._decoding.reading
        labels = {*map(key_of, reading.labels or (reading.label,))} if reading.label else {*USUAL_LABELS, "y"}
        needs_label = self._needs_label and reading.target != "anomalies"
        labelled: dict[str, object] = {}
        others: dict[str, object] = {}  # keys of unlabelled lines, such as log messages: used only if none has a label
        for _, cells in self._objects():
            if not cells.keys() <= labelled.keys():
                found = labelled if needs_label and labels.intersection(map(key_of, cells)) else others
                found.update(cells if len(found) <= limits.COLUMNS else {})
        names = list(map(tidy, labelled or others))
        if not names:
            raise without_header(self._lines, "has no line that is one whole JSON object", "Save it as JSON Lines.")
        return [Header(0, ",", list({key_of(name): name for name in names}.values()))]

    def _is_open(self, line: int) -> bool:
        return False  # half an object does not parse

    def _rows(self) -> Iterator[Row]:
        places: dict[str, int | None] = {}
        for line, cells in self._objects():
            row = [""] * len(self.names)
            for name, cell in cells.items():
                if name not in places:
                    places[name] = self.positions.get(key_of(name))
                if (place := places[name]) is not None:
                    row[place] = cell
            yield line, row

    def _objects(self) -> Iterator[tuple[int, dict[str, str]]]:
        for number, line in self._readable_lines():
            if (text := line.strip().lstrip("\ufeff").removesuffix(",")) in ("", "[", "]"):
                continue
            try:
                found = json.loads(text, parse_float=str, parse_int=str, parse_constant=lambda _: "")
                if not isinstance(found, dict):
                    raise ValueError
                if len(cells := dict(_cells(found, "", 0))) > limits.COLUMNS:
                    self._skip(number, f"it has more than {limits.COLUMNS:,} values")
                else:
                    yield number, cells
            except ValueError:
                self._skip(number, "it is not a whole JSON object")
            except RecursionError:
                self._skip(number, f"it is nested more than {limits.NESTING} levels deep")


def _cells(value: Any, name: str, depth: int) -> Iterator[tuple[str, str]]:
    if depth > limits.NESTING:
        raise RecursionError
    if isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _cells(inner, f"{name}.{key}" if name else str(key), depth + 1)
    else:
        cell = "" if value is None else value if isinstance(value, str) else json.dumps(value)
        (name + cell).encode()  # raises ValueError for a lone surrogate, which JSON can hold
        yield name, cell

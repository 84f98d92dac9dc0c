"""Recognises table files under the names that loggers and log rotation give them."""

import json
import re
from contextlib import suppress
from itertools import islice
from pathlib import Path

from meadow.data import limits
from meadow.data.readers.folders import visible, walk

JSON_LINES = (".jsonl", ".ndjson")
LOOSE = (".txt", ".log")  # such a file may be a README and not a table
SUFFIXES = (".csv", ".tsv", *JSON_LINES)
LINES_LOOKED_AT = 3
ROTATION = re.compile(r"([.-]\d[\d_-]*)?(\.gz)?$", re.I)  # as in log.csv.2.gz and log.csv-20250101


def kind_of(file: Path) -> str:
    """Return the suffix that the file had before it was rotated or compressed."""
    return Path(ROTATION.sub("", file.name, 1)).suffix.lower()


def is_json_lines(file: Path) -> bool:
    """Whether the file is JSON Lines. A .json file is if an early line is a whole object and not a LEAF data set."""
    if kind_of(file) != ".json" or file.suffix.lower() == ".gz":
        return kind_of(file) in (*JSON_LINES, ".json")
    with file.open("rb") as stream:
        lines = [stream.readline(limits.LINE) for _ in range(LINES_LOOKED_AT)]
    return bool(lines[1].strip()) and any(map(_is_a_row, lines))


def _is_a_row(line: bytes) -> bool:
    with suppress(ValueError, RecursionError):
        return isinstance(found := json.loads(line), dict) and "user_data" not in found
    return False


def is_surely_a_log(file: Path) -> bool:
    return kind_of(file) not in LOOSE


def find_logs(path: Path, subfolders: bool) -> list[Path]:
    found = (
        list(islice(walk(path), limits.IMAGE_FILES + 1) if subfolders else visible(path)) if path.is_dir() else [path]
    )
    limits.require_at_most(len(found), limits.IMAGE_FILES, "files", path)
    runs = {file.parent for file in found if file.name == "run.json"} - {path}  # a run's folder holds logs too
    logs = [
        file
        for file in found
        if file.is_file()
        and (kind_of(file) in (*SUFFIXES, *LOOSE) or is_json_lines(file))
        and not runs & {*file.parents}
    ]
    names = set(logs)
    # While gzip works, and after gzip -k, both files are there.
    return [file for file in logs if not (file.suffix.lower() == ".gz" and file.with_suffix("") in names)]

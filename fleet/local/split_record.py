"""Locates this machine's record of which examples are training data, and which are test data."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from fleet.cache import cache_folder
from meadow.data.options import SplitOrigin
from meadow.data.sides import Sides
from meadow.runs.folder import RunFolder

RECORDS_KEPT = 50


def record_file(data: Path, origin: SplitOrigin, spare: Path) -> Path:
    """Return the record's path. It lies in `spare` where the cache cannot be written, as under Compose."""
    name = origin.file_name(bytes(data.resolve()))
    with suppress(OSError, RuntimeError):
        (folder := cache_folder("splits")).mkdir(0o700, parents=True, exist_ok=True)
        for old in sorted(folder.glob("[!.]*"), key=lambda file: file.stat().st_mtime)[:-RECORDS_KEPT]:
            old.unlink()
        if os.access(folder, os.W_OK):
            return folder / name
    return spare / name


@contextmanager
def run_record(run: RunFolder, data: Path, origin: SplitOrigin | None, spare: Path) -> Iterator[Path | None]:
    """Yield the record to split by. The run keeps a copy, which `--resume` and `--from` use on any machine."""
    if origin is None:
        yield None
        return
    if run.settings().privacy:  # like its ledger, the record is the run's own
        yield run.sides
        return
    file = record_file(data, origin, spare)
    Sides(file).adopt(Sides(run.sides))
    yield file
    Sides(run.sides).adopt(Sides(file))

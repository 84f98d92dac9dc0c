"""Exports a run on this machine."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from fleet.config.load import SAMPLE
from fleet.config.run_request import data_path
from meadow.export.exporter import Exporter
from meadow.runs.folder import RunFolder


@contextmanager
def exporter_of(run: RunFolder) -> Iterator[Exporter]:
    with closing(Exporter(run, _log(run), data_path(SAMPLE))) as exporter:
        yield exporter


def _log(run: RunFolder) -> Path | None:
    """Return the export's log file, or None if the run's folder is read-only."""
    with suppress(OSError):
        run.logs.mkdir(exist_ok=True)
        (log := run.logs / "export.log").touch()
        return log
    return None

"""Exports on a fleet's server: `python -m meadow.export export JSON`."""

from contextlib import closing
from pathlib import Path
from typing import Any

from meadow.export.exporter import Exporter
from meadow.process.exec_rpc import answer
from meadow.runs.folder import RunFolder


def export(run: str, out: str | None = None, data: str | None = None, **options: Any) -> dict[str, Any]:
    with closing(Exporter(RunFolder(Path(run)))) as exporter:
        return exporter.export(out=Path(out) if out else None, data=Path(data) if data else None, **options)


if __name__ == "__main__":
    answer({"export": export}.__getitem__)

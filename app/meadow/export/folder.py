"""An export's folder, which appears whole or not at all."""

import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from meadow.errors import InputError
from meadow.export.runtimes import MANIFEST, SAMPLE
from meadow.export.targets import FILES
from meadow.files import sync, sync_tree
from meadow.runs.folder import RunFolder


def default_folder(
    run: RunFolder, format: str, quantize: str | None, number: int | None, device: str | None = None
) -> Path:
    """Return the folder for an export without `--out`. `number` is the round, or None for the final one."""
    return run.exports / "-".join(filter(None, [format, quantize, f"round-{number}" if number else None, device]))


def require_replaceable(folder: Path) -> None:
    if folder.is_file():
        raise InputError(f"{folder} is a file", "An export is a folder: give --out a new one.")
    names = {entry.name for entry in folder.iterdir()} - {".DS_Store"} if folder.exists() else set()
    if others := names - {MANIFEST, SAMPLE, *FILES.values()} if MANIFEST in names else names:
        raise InputError(f"{folder} holds {min(others)}, which is no part of an export", "Give --out a new folder.")


@contextmanager
def replacing_folder(folder: Path) -> Iterator[Path]:
    """Yield an empty folder, which replaces `folder` if the block raises nothing."""
    draft, old = (folder.with_name(f".{what}-{secrets.token_hex(4)}") for what in ("draft", "old"))
    draft.mkdir(parents=True)
    try:
        yield draft
        sync_tree(draft)
        require_replaceable(folder)
        if folder.exists():
            folder.rename(old)
        draft.rename(folder)
        sync(folder.parent)
    finally:
        if old.exists() and not folder.exists():
            old.rename(folder)
        for leftover in (draft, old):
            shutil.rmtree(leftover, ignore_errors=True)

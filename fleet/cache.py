"""This machine's cache between commands. All of it is safe to delete."""

import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from meadow.files import locked

DATA_SETS_KEPT = 3


def cache_folder(name: str) -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "meadow", name)


@contextmanager
def data_cache(spare: Path) -> Iterator[Path]:
    """Yield the folder where a one-machine run decodes its data, or `spare` if the cache is locked or unwritable."""
    with ExitStack() as stack:
        try:
            (folder := cache_folder("data")).mkdir(0o700, parents=True, exist_ok=True)
            stack.enter_context(locked(folder))
        except OSError:
            folder = spare
        else:
            for old in sorted(folder.iterdir(), key=lambda entry: entry.stat().st_mtime)[:-DATA_SETS_KEPT]:
                shutil.rmtree(old, ignore_errors=True)
        yield folder

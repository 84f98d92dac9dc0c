"""What this machine keeps between commands. All of it can be deleted."""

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
    """Where a one-machine run decodes its data. It gets `spare` while another run has the cache."""
    with ExitStack() as stack:
        try:
            (folder := cache_folder("data")).mkdir(0o700, parents=True, exist_ok=True)
            stack.enter_context(locked(folder))
        except OSError:
            folder = spare
        else:
            for old in sorted(folder.iterdir(), key=lambda shelf: shelf.stat().st_mtime)[:-DATA_SETS_KEPT]:
                shutil.rmtree(old, ignore_errors=True)
        yield folder

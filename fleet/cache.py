"""This machine's cache between commands. All of it is safe to delete."""

import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from meadow.files import locked
from meadow.trainer.front.options import FOLDER_VARIABLE

DATA_SETS_KEPT = 3


def cache_folder(name: str) -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "meadow", name)


@contextmanager
def feature_cache(spare: Path) -> Iterator[None]:
    """Have the devices that start in the block share one cache of features, in `spare` if this cache is unwritable."""
    if os.environ.get(FOLDER_VARIABLE):
        yield
        return
    folder = cache_folder("features").absolute()
    can_write = os.access(next(each for each in (folder, *folder.parents) if os.access(each, os.F_OK)), os.W_OK)
    os.environ[FOLDER_VARIABLE] = str(folder if can_write else spare)
    try:
        yield
    finally:
        del os.environ[FOLDER_VARIABLE]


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

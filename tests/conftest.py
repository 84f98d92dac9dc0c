import gc
import os
import runpy
from contextlib import chdir
from pathlib import Path

import pytest

from meadow.process.offline import stay_offline

stay_offline()  # before any test imports Flower
os.environ.setdefault("OMP_NUM_THREADS", "1")  # PyTorch's idle threads spin, and slow the other test worker


@pytest.fixture(scope="module", autouse=True)
def short_collections():
    """Keep the collector from searching the frameworks' millions of objects again and again."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def own_split_records(tmp_path_factory, monkeypatch):
    """The user's cache keeps only so many, and tests must not push theirs out."""
    monkeypatch.setattr("fleet.local.split_record.cache_folder", lambda name: tmp_path_factory.getbasetemp() / name)


@pytest.fixture(scope="session")
def logs(tmp_path_factory):
    """A folder of logs as loggers and power cuts leave them."""
    with chdir(folder := tmp_path_factory.mktemp("logs")):
        runpy.run_path(str(Path(__file__).parent / "cases/logs/make.py"))
    return folder

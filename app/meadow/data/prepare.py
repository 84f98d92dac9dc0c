"""From a path that the user named to a Dataset, decoded once."""

import hashlib
import json
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from meadow import formats
from meadow.data.checks import check_arrays
from meadow.data.dataset import INDEX, Dataset, Part, mapped
from meadow.data.idx import decode_idx, find_idx_files
from meadow.data.npz import decode_npz
from meadow.errors import InputError
from meadow.seeds import derive_seed


@dataclass(frozen=True)
class UserLoader:
    """The user's `load_data`. It may read anything, so its result is reused only under the same `key`."""

    key: str
    decode: Callable[[Path, Path], None]


def prepare(path: Path, cache: Path, holdout: float, seed: int, loader: UserLoader | None = None) -> Dataset:
    """Where the data has no test part, a `holdout` share of it becomes one. At 1, all of it does."""
    if (path / INDEX).is_file():
        return Dataset.open(path)
    if not path.exists():
        raise InputError(
            f"the data {path} does not exist", "Check the path. On a fleet, run fleet deploy once it does."
        )
    sources = {} if loader else _find_sources(path)
    stamps = [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in sources.values()]
    shelf = cache / _digest(str(path.resolve()))
    folder = shelf / _digest([formats.DATASET, stamps, holdout, seed, loader and loader.key])
    if (folder / INDEX).is_file():
        return Dataset.open(folder)
    shutil.rmtree(shelf, ignore_errors=True)  # what was decoded from this path before is out of date
    folder.mkdir(parents=True)
    if loader:
        loader.decode(path, folder)
    for name, file in sources.items():
        if name == "npz":
            decode_npz(file, folder)
        else:
            decode_idx(file, folder / f"{name}.npy")
    check_arrays(folder, f"load_data({str(path)!r})" if loader else str(path))
    return Dataset(folder, _train_and_test(folder, holdout, seed)).save()


def _find_sources(path: Path) -> dict[str, Path]:
    if idx_files := find_idx_files(path):
        return idx_files
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    archives = [file for file in files if file.suffix.lower() == ".npz" and not file.name.startswith("._")]
    if len(archives) > 1:
        raise InputError(f"{path} holds several NPZ files", f"Name one of them, such as {archives[0]}.")
    if not archives:
        raise InputError(
            f"{path} is not data in a format that Meadow reads",
            "Name an .npz file or a folder of IDX files (train-images-idx3-ubyte and so on), "
            "or define load_data(path) in your model file.",
        )
    return {"npz": archives[0]}


def _train_and_test(folder: Path, holdout: float, seed: int) -> dict[str, Part]:
    def whole(suffix: str) -> Part:
        x, y = folder / f"x{suffix}.npy", folder / f"y{suffix}.npy"
        return Part(x, y, np.arange(len(mapped(y))))

    if (folder / "x_test.npy").exists():
        return {"train": whole("_train"), "test": whole("_test")}
    everything = whole("_train" if (folder / "x_train.npy").exists() else "")
    rows = np.random.RandomState(derive_seed(seed, "holdout")).permutation(everything.rows)
    held = len(rows) if holdout == 1 else min(max(1, round(len(rows) * holdout)), len(rows) - 1)
    return {
        "train": Part(everything.x, everything.y, np.sort(rows[held:])),
        "test": Part(everything.x, everything.y, np.sort(rows[:held])),
    }


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]

"""Turns a path that the user named into a Dataset, which is decoded once and then cached."""

import hashlib
import secrets
import shutil
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from meadow import formats
from meadow.data.anomaly_labels import note_anomalies_in_training, settle_labels
from meadow.data.arrays import mapped
from meadow.data.checks import check_arrays
from meadow.data.dataset import INDEX, Dataset, Part
from meadow.data.decoding import Decoding, OnProgress
from meadow.data.from_dataset import varies
from meadow.data.holdout import SPLIT_CHANGED, train_and_test
from meadow.data.options import Reading
from meadow.data.overview import FILES_NAMED, FileList
from meadow.data.private.errors import PublicError
from meadow.data.private.split import private_parts
from meadow.data.readers import images
from meadow.data.readers.dataset_form import read_dataset_form
from meadow.data.readers.folders import part_folders
from meadow.data.sides import Sides
from meadow.data.sources import Source, find_source
from meadow.data.unsuited_settings import require_suited
from meadow.errors import InputError, MeadowError
from meadow.files import file_digest, sync_tree

STOPPING_TIME = 5.0  # after its limit, a preparation that is still reading has this long to end by itself


@dataclass(frozen=True)
class UserLoader:
    """The user's `load_data`. It may read anything, so its result is reused only under the same `key`."""

    key: str
    decode: Callable[[Path, Path], None]


def prepare(
    path: Path,
    cache: Path,
    reading: Reading,
    loader: UserLoader | None = None,
    on_progress: OnProgress = lambda _: None,
    sides: Path | None = None,
) -> Dataset:
    """Return the data at `path`, decoded and split. `sides` is the file that records the split.

    Raises ShapeNeeded for images, unless `reading` gives their shape.
    """
    if (path / INDEX).is_file():
        return Dataset.open(path)
    if not path.exists():
        raise PublicError(
            f"the data {path} does not exist", "Check the path. On a fleet, run fleet deploy once it does."
        )
    if sides and not (sides.exists() or reading.private) and reading.split and reading.split.released:
        first = reading.model_dump(include={"image_shape", "released_examples"})
        first["split"] = reading.split.model_copy(update={"released": None})  # for the columns that identify a row
        with suppress(InputError):  # then Meadow 0.2 cannot have split this data
            released = prepare(path, cache, Reading(**reading.split.released | first), loader, on_progress, sides)
            if not sides.exists():  # the data has its own test part: an empty record avoids repeating this step
                Sides(sides).create()
            return _with_warnings_of(released, _prepare(path, cache, reading, loader, on_progress, sides))
    return _prepare(path, cache, reading, loader, on_progress, sides)


def _with_warnings_of(first: Dataset, dataset: Dataset) -> Dataset:
    dataset.findings.notes[:0] = [note for note in first.findings.notes if note.startswith(SPLIT_CHANGED)]
    return dataset


def _prepare(
    path: Path, cache: Path, reading: Reading, loader: UserLoader | None, on_progress: OnProgress, sides: Path | None
) -> Dataset:
    source = None if loader else find_source(path, reading.label is not None, reading)
    if (kind := source.kind if source else "load_data") != "tables":
        require_suited(kind, reading)
    path_cache = cache / _digest([bytes(path.resolve())])
    shapeless = set() if source and source.read is images.read else {"image_shape"}
    options = repr((formats.DATASET, reading.model_dump(exclude=shapeless), loader and loader.key)).encode()
    folder = path_cache / _digest([options], source.stamps() if source else ())
    if (folder / INDEX).is_file() and (folder / _split_marker(sides)).exists():
        path_cache.touch()  # marks it as recently used
        return Dataset.open(folder)

    on_progress(0)  # raises if a read above blocked past the time limit: another thread may now own the cache
    # Of the data decoded earlier from this path, only images can be reused.
    earlier = next((index.parent for index in path_cache.glob(f"*/{INDEX}") if any(index.parent.glob("keys*"))), None)
    _clear(path_cache, keep=earlier)
    # The draft has a unique name, since a thread that was abandoned in a blocked read may still wake and write.
    (draft := path_cache / f"draft-{secrets.token_hex(4)}").mkdir(parents=True)
    try:
        _decode(Decoding(path, draft, reading, on_progress, earlier, sides=sides), source, loader)
        (draft / _split_marker(sides)).touch()
    except BaseException as error:
        shutil.rmtree(draft, ignore_errors=True)
        if earlier and getattr(error, "code", "") == "disk":  # the disk may have room for one copy but not two
            shutil.rmtree(earlier)
            return _prepare(path, cache, reading, loader, on_progress, sides)
        raise
    shutil.rmtree(folder, ignore_errors=True)
    draft.rename(folder)
    _clear(path_cache, keep=folder)
    return Dataset.open(folder)


def _decode(decoding: Decoding, source: Source | None, loader: UserLoader | None) -> None:
    path, folder = decoding.path, decoding.out
    if loader:
        loader.decode(path, folder)
        read_dataset_form(decoding)
    elif source:
        _read(source, decoding)
    name, is_table = f"load_data({str(path)!r})" if loader else str(path), bool(decoding.layout.columns)
    if (finds_anomalies := decoding.reading.target == "anomalies") and not is_table:
        settle_labels(folder, name)
    check_arrays(folder, name, is_table, varies(decoding.layout.from_dataset), bool(decoding.reading.private))
    sync_tree(folder)
    loader_key = loader.key if loader else None
    parts = private_parts(decoding, loader_key) if decoding.reading.private else train_and_test(decoding)
    if finds_anomalies:
        note_anomalies_in_training(parts["train"], decoding)
    if (has_test_part := parts["train"].x != parts["test"].x) and decoding.reading.user_by and decoding.users:
        _note_untested_users(parts["test"], decoding)
    _list_files(decoding, source, has_test_part)
    Dataset(folder, parts, decoding.layout, list(decoding.users), decoding.findings, decoding.overview).save()


def _read(source: Source, decoding: Decoding) -> None:
    advice = "To train on the folders of sound files, move the other data out of the folder that holds them"
    try:
        source.read(source.files, decoding)
    except InputError as error:
        if source.unread_sound:
            error.hint += f" {advice}."
        raise
    if source.unread_sound:
        decoding.note(f"Warning: no sound was read, since other data lies beside it. {advice}")
    for unused in source.unused:
        decoding.note(f"{decoding.shown(unused)} was not read: Meadow does not take it for part of the data")


def _note_untested_users(test: Part, decoding: Decoding) -> None:
    if count := len(decoding.users) - len(np.unique(mapped(test.users))):
        problem = f"{count:,} user(s) have no test part, while others do, so their devices may have no test data"
        decoding.note(f"Warning: {problem}. Give all of them one, or none")


def _list_files(decoding: Decoding, source: Source | None, has_test_part: bool) -> None:
    files = source.files if source else {"": [decoding.path]}
    if source and source.kind in ("images", "sound"):
        files = {part: [folder] for part, folder in part_folders(decoding.path)[0].items()}
    files = {part: [file for file in found if file not in decoding.unread] for part, found in files.items()}
    everything = [file for found in files.values() for file in found]
    sides: dict[Literal["train", "test", "both"], list[Path]] = {"both": everything}
    if has_test_part:  # one file may hold both parts
        sides = {"train": files.get("_train", everything), "test": files.get("_test", everything)}
    elif decoding.reading.holdout == 1:
        sides = {"test": everything}
    for side, found in sides.items():
        inside = [file if file.is_relative_to(decoding.path) else decoding.path for file in found[:FILES_NAMED]]
        decoding.overview.files[side] = FileList(count=len(found), names=list(map(decoding.shown, inside)))


def _split_marker(sides: Path | None) -> str:
    """Return the name of the marker file which shows that decoded data was split by exactly this record."""
    return f"sides-{file_digest(sides)[:16] if sides and sides.exists() else bool(sides)}"


def prepare_choosing_shape(
    path: Path,
    cache: Path,
    reading: Reading,
    choose_shape: Callable[[list[images.Shape]], images.Shape],
    loader: UserLoader | None,
    on_progress: OnProgress,
    sides: Path | None = None,
) -> Dataset:
    try:
        return prepare(path, cache, reading, loader, on_progress, sides)
    except images.ShapeNeeded as needed:
        reading = reading.changed(image_shape=choose_shape(needed.stored))
    return prepare(path, cache, reading, loader, on_progress, sides)


def within(limit: float, on_progress: OnProgress) -> OnProgress:
    """Return a progress callback that raises once the preparation has taken longer than `limit` seconds."""
    ends = time.monotonic() + limit

    def advance(done: float) -> None:
        if time.monotonic() > ends:
            raise too_slow(limit, done)
        on_progress(done)

    return advance


def too_slow(limit: float, done: float | None = None) -> MeadowError:
    reached = "" if done is None else f", and was {done:.0%} done"
    return MeadowError(
        f"preparing the data took over {limit:g} s{reached}", "Raise training.prepare_limit.", "slow_data"
    )


def read_blocks(limit: float) -> MeadowError:
    """Return the error for a preparation that is stuck in a read at its time limit."""
    hint = "Check that the data is ordinary files, and that its disk or network mount answers."
    return MeadowError(too_slow(limit).message, f"{hint} Or raise training.prepare_limit.", "slow_data")


def _clear(path_cache: Path, keep: Path | None) -> None:
    for folder in path_cache.glob("*"):
        if folder != keep:
            shutil.rmtree(folder, ignore_errors=True)


def _digest(*groups: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for group in groups:
        for piece in group:
            digest.update(piece)
    return digest.hexdigest()[:16]

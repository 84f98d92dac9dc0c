"""Lists data folders without system files, and recognises training and test folders by their names."""

import re
from collections.abc import Iterator
from pathlib import Path

from meadow.data import limits
from meadow.errors import InputError

LEFTOVERS = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "lost+found", "$recycle.bin", "__pycache__"}
TRAIN = ("train", "training")
TEST = ("test", "testing")
VALIDATION = ("val", "valid", "validation")
WORD = re.compile("[A-Z]+(?![a-z])|[A-Z]?[a-z]+")


def visible(folder: Path) -> list[Path]:
    entries = (entry for entry in folder.iterdir() if not entry.name.startswith((".", "~$")))
    return sorted((entry for entry in entries if entry.name.lower() not in LEFTOVERS), key=lambda e: natural(e.name))


def walk(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    if (real := folder.resolve()) in above:
        raise InputError(f"{folder} links back to a folder that holds it", "Remove the link.")
    limits.require_at_most(len(above), limits.NESTING, "levels of folders above it", folder)
    for entry in visible(folder):
        yield from walk(entry, (*above, real)) if entry.is_dir() else [entry]


def natural(name: str) -> tuple[list[str | int], str]:
    """Return a sort key that puts day2 before day10."""
    return [int(piece) if index % 2 else piece for index, piece in enumerate(re.split(r"([0-9]{1,18})", name))], name


def is_named(name: str, words: tuple[str, ...]) -> bool:
    """Whether the name has one of the words. `train` is in seg_train, TrainData and trainset, but not in strain."""
    return any(word.lower().removesuffix("set").removesuffix("data") in words for word in WORD.findall(name))


def train_and_test_among(entries: list[Path]) -> tuple[list[Path], list[Path]]:
    """Return the entries named as training data, and those named as test data or, failing that, validation data."""
    test, validation = ([each for each in entries if is_named(each.stem, words)] for words in (TEST, VALIDATION))
    train = [each for each in entries if is_named(each.stem, TRAIN) and each not in test]
    return train, test or [each for each in validation if each not in train]


def part_folders(path: Path) -> tuple[dict[str, Path], list[Path]]:
    """Return the folder of each part, and the unused folders beside them."""
    folders = [entry for entry in visible(path) if entry.is_dir()] if path.is_dir() else []
    train, test = (min(found, key=lambda each: len(each.name), default=None) for found in train_and_test_among(folders))
    if train is None or _is_a_class(train, test, folders):
        return {"": path}, []
    if not visible(train):
        raise InputError(f"{train} is empty", "Put the training data there.")
    parts = {"_train": train} | ({"_test": test} if test and visible(test) else {})
    unused = [folder for folder in folders if folder not in parts.values()]
    # Unzipping often leaves train/train/.
    return {part: at / at.name if visible(at) == [at / at.name] else at for part, at in parts.items()}, unused


def _is_a_class(train: Path, test: Path | None, folders: list[Path]) -> bool:
    """Whether the folder named `train` is a class and not the training part, as in bus/, car/ and train/."""
    is_plain_pair = test is not None and (train.name.lower() in TRAIN or len(folders) == 2)
    return len(folders) > 1 and not is_plain_pair and not any(entry.is_dir() for entry in visible(train))

"""Folders as people keep them."""

import re
from pathlib import Path

from meadow.errors import InputError

LEFTOVERS = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "lost+found", "$recycle.bin", "__pycache__"}
TRAIN = ("train", "training")
TEST = ("test", "testing", "val", "valid", "validation")


def visible(folder: Path) -> list[Path]:
    entries = (entry for entry in folder.iterdir() if not entry.name.startswith((".", "~$")))
    return sorted((entry for entry in entries if entry.name.lower() not in LEFTOVERS), key=lambda e: natural(e.name))


def natural(name: str) -> tuple[list[str | int], str]:
    """A key that sorts day2 before day10."""
    return [int(piece) if index % 2 else piece for index, piece in enumerate(re.split(r"([0-9]{1,18})", name))], name


def part_folders(path: Path) -> tuple[dict[str, Path], list[Path]]:
    """The folder of each part, and what lies unused beside them."""
    folders = [entry for entry in visible(path) if entry.is_dir()] if path.is_dir() else []
    by_name = {folder.name.lower(): folder for folder in folders}
    train, test = (next((by_name[name] for name in names if name in by_name), None) for names in (TRAIN, TEST))
    if train is None or (test is None and _is_a_class(train, folders)):
        return {"": path}, []
    if test is not None and not visible(test):
        test = None
    if not visible(train):
        raise InputError(f"{train} is empty", "Put the training data there.")
    parts = {"_train": train} | ({"_test": test} if test else {})
    return parts, [folder for folder in folders if folder not in parts.values()]


def _is_a_class(train: Path, folders: list[Path]) -> bool:
    """As in bus/, car/ and train/."""
    return len(folders) > 1 and not any(entry.is_dir() for entry in visible(train))

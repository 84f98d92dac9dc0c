"""Gives each image or sound file its part, its label and its user, by the folders that it lies in."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path

import numpy as np

from meadow.data.arrays import Array, ArrayWriter
from meadow.data.decoding import Decoding, Files
from meadow.data.readers.anomaly_folders import Folders, anomaly_labels, holds_masks, named_label
from meadow.data.readers.folders import part_folders
from meadow.errors import InputError
from meadow.text import list_names

BY_FOLDER = "partition: {scheme: natural, by: folder}"
SHARE_FOLDERS: dict[float | None, str] = {0: "normal", 1: "anomalous"}
STRAYS = 0.1  # the share of files that may lie at another depth than the rest


@dataclass(frozen=True, slots=True)
class ExampleFile:
    file: Path
    source: str  # its path within the folder of its part
    folders: Folders  # those above it that name neither its part nor its user
    user: str | None = None
    label: str | float | None = None  # None for a file that is in no class's folder

    @property
    def shared_name(self) -> str:
        """Its path in a device's share, whose folders give its label alone, and so read alike under any partition."""
        if self.user is None and isinstance(self.label, str):
            return self.source
        folder = self.folders[0] if isinstance(self.label, str) else SHARE_FOLDERS.get(self.label, "unlabelled")
        return f"{folder}/{self.source.replace('/', '+')}"


Examples = dict[str, list[ExampleFile]]  # by part


def find_examples(files: Files, suffixes: tuple[str, ...], what: str, decoding: Decoding) -> Examples:
    """Return the files that have one of the `suffixes` or none, and report the others. `what` names their kind."""
    tops, reading = part_folders(decoding.path)[0], decoding.reading
    parts: Examples = {part: [] for part in files}
    for part, found in files.items():
        for file in found:
            source = file.relative_to(tops[part])
            if file.suffix.lower() in suffixes or (len(source.parts) > 1 and not file.suffix):
                parts[part].append(ExampleFile(file, str(source), source.parts[:-1]))
            elif len(source.parts) > 1:
                decoding.note(
                    f"{file.suffix.encode(errors='replace').decode()} files are not {what}, and were not read"
                )
    if reading.target == "anomalies":
        parts = {part: _without_masks(found, decoding) for part, found in parts.items()}
    if reading.user_by and _has_users(parts, decoding):
        parts = _with_users(parts, decoding)
    elif reading.target != "anomalies":
        _note_nested_classes(next(iter(parts.values())), decoding)
    if reading.target == "anomalies":
        return {part: _with_anomaly_labels(found, decoding) for part, found in parts.items()}
    return {part: _with_classes(found) for part, found in parts.items()}


def is_placed(example: ExampleFile, decoding: Decoding) -> bool:
    """Whether the file's folders say what it is. If not, report it as left out."""
    if example.label is None:
        decoding.leave_out(decoding.shown(example.file), "it is not in a class's folder")
    return example.label is not None


class ExampleWriter:
    """Stores the examples of one part, with each one's key for the split and the file that it came from."""

    def __init__(self, part: str, decoding: Decoding) -> None:
        self._part, self._decoding = part, decoding
        self._lists = [ArrayWriter(decoding.out / f"{name}{part}.npy") for name in ("sources", "names", "digests")]

    def add(self, examples: Sequence[ExampleFile], x: Array, digests: Sequence[int]) -> None:
        users = [each.user for each in examples if each.user is not None] or None
        self._decoding.add(self._part, x, np.array([each.label for each in examples]), self._decoding.path, users)
        sources, names, keys = self._lists
        sources.append(np.array([each.source for each in examples]))
        if users or self._decoding.reading.target == "anomalies":
            names.append(np.array([each.shared_name for each in examples]))
        keys.append(np.array(digests, np.uint64))

    def finish(self) -> None:
        if self._decoding.count(self._part):
            self._decoding.keys[self._part] = np.load(self._lists[-1].path)


def plain_name(name: str) -> str:
    """Return a folder's name as valid text. macOS stores an accent apart from its letter, and Linux as it was typed."""
    return unicodedata.normalize("NFC", name.encode(errors="replace").decode()).strip()


def _without_masks(examples: list[ExampleFile], decoding: Decoding) -> list[ExampleFile]:
    masks = set(filter(holds_masks, {name for each in examples for name in each.folders}))
    for name in sorted(masks):
        decoding.note(f"{name} was not read: Meadow takes it for masks, and not for examples")
    return [each for each in examples if masks.isdisjoint(each.folders)]


def _has_users(parts: Examples, decoding: Decoding) -> bool:
    """Whether the outer folders are users. On a device, which holds one user's data, they are classes."""
    paths = [each.folders for found in parts.values() for each in found if each.folders]
    if decoding.reading.target == "anomalies":
        return bool(paths) and all(named_label(name) is None for name in {path[0] for path in paths})
    nested = sum(len(path) > 1 for path in paths)
    if STRAYS * len(paths) < nested < (1 - STRAYS) * len(paths):
        raise InputError(
            f"{decoding.path} has {nested:,} files as USER/CLASS/FILE, and {len(paths) - nested:,} as CLASS/FILE",
            f"With {BY_FOLDER}, arrange them all in one of these ways.",
        )
    return 2 * nested > len(paths)


def _with_users(parts: Examples, decoding: Decoding) -> Examples:
    users: Examples = {}
    for part, found in parts.items():
        for outer, files in groupby(found, lambda each: each.folders[:1]):
            own = [replace(each, user=plain_name("".join(outer)), folders=each.folders[1:]) for each in files]
            if not outer:
                for each in own:
                    decoding.leave_out(decoding.shown(each.file), "it is not in a user's folder")
                continue
            for name, examples in ({part: own} if part else _own_parts(own, outer[0], decoding)).items():
                users.setdefault(name, []).extend(examples)
    if "" in users and len(users) > 1:
        problem = f"in {decoding.path}, some users have a folder train, and some do not"
        raise InputError(problem, "Arrange every user's folder in the same way.")
    _note_unshared_classes([each for found in users.values() for each in found], decoding)
    return users


def _own_parts(examples: list[ExampleFile], user: str, decoding: Decoding) -> Examples:
    """Sort one user's files into parts, as in USER/train/CLASS/FILE."""
    tops, unused = part_folders(folder := decoding.path / user)
    for each in unused:
        decoding.note(f"{decoding.shown(each)} was not read: Meadow does not take it for part of the data")
    return {
        part: [
            replace(each, folders=each.folders[len(top.parts) - len(folder.parts) :])
            for each in examples
            if each.file.is_relative_to(top)
        ]
        for part, top in tops.items()
    }


def _with_classes(examples: list[ExampleFile]) -> list[ExampleFile]:
    return [replace(each, label=plain_name(each.folders[0])) if each.folders else each for each in examples]


def _with_anomaly_labels(examples: list[ExampleFile], decoding: Decoding) -> list[ExampleFile]:
    labels = anomaly_labels(each.folders for each in examples)
    for value, meaning in enumerate(("normal examples", "anomalies")):
        if names := sorted(plain_name("/".join(path)) for path, label in labels.items() if label == value):
            decoding.note(f"these folders are taken to hold {meaning}: {list_names(names)}")
    return [replace(each, label=labels[each.folders]) for each in examples]


def _note_unshared_classes(examples: list[ExampleFile], decoding: Decoding) -> None:
    pairs = {(each.user, each.folders[0]) for each in examples if each.folders}
    users, classes = {user for user, _ in pairs}, {name for _, name in pairs}
    if decoding.reading.target != "anomalies" and len(users) > 1 and len(classes) == len(pairs):
        problem = "the outer folders are taken for users and the inner ones for classes, but no two users share a class"
        decoding.note(f"Warning: {problem}. If the outer folders are the classes, move the files up into them")


def _note_nested_classes(examples: list[ExampleFile], decoding: Decoding) -> None:
    """Warn if the classes' folders hold folders of the same names, as the users' folders of USER/CLASS/FILE do."""
    inner: dict[str, set[str]] = {}
    for path in {each.folders for each in examples if each.folders}:
        inner.setdefault(path[0], set()).update(path[1:2])
    names = sorted(set().union(*inner.values()))
    is_alike = len(inner) == 1 or sum(map(len, inner.values())) > len(names)
    if len(names) > 1 and is_alike and 2 * sum(map(bool, inner.values())) > len(inner):
        holders = "every class has" if all(len(each) == len(names) for each in inner.values()) else "the classes have"
        decoding.note(
            f"Warning: {holders} the folders {list_names(names)}. If those are the classes, move them up, "
            f"or set {BY_FOLDER} to take the outer folders for users"
        )

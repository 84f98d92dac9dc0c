"""Which reader a path is for, and which files it is to read."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from meadow.data.decoding import Decoding, Files
from meadow.data.readers import hdf5, idx, images, leaf, npz, table
from meadow.data.readers.folders import part_folders, visible
from meadow.errors import InputError

Reader = Callable[[Files, Decoding], None]

# In the order of preference, since a data set often has a manifest or a description beside it.
READERS: dict[tuple[str, ...], Reader] = {
    (".npz",): npz.read,
    (".h5", ".hdf5", ".hdf"): hdf5.read,
    (".csv", ".tsv"): table.read,
    (".json",): leaf.read,
}


@dataclass(frozen=True)
class Source:
    read: Reader
    files: Files
    unused: list[Path]

    def stamps(self) -> Iterator[bytes]:
        """They change when a file does. A copy can keep a file's mtime, but not its ctime."""
        for part, files in self.files.items():
            for file in files:
                yield repr((part, str(file), images.stamp(file))).encode()


def find_source(path: Path) -> Source:
    if found := idx.find_files(path):
        return Source(idx.read, found, [])
    folders, unused = part_folders(path)
    beside = {part: visible(folder) if folder.is_dir() else [folder] for part, folder in folders.items()}
    if images.holds_class_folders(folders) and not any(_having((".npz",), beside).values()):
        return Source(images.read, images.find_files(folders), unused)
    for suffixes, read in READERS.items():
        files = _having(suffixes, beside)
        if any(files.values()):
            _require_both_parts(files, folders)
            deeper = {
                str(entry): visible(entry)
                for found in beside.values()
                for entry in found
                if os.access(entry, os.R_OK) and entry.is_dir()
            }
            unused += [Path(folder) for folder, found in _having(suffixes, deeper).items() if found]
            return Source(read, _by_name(files[""], unused) if "" in files else files, unused)
    if any(_having(images.SUFFIXES, beside).values()):
        raise InputError(f"{path} holds images, but not in a folder for each class", "Sort them, as in cat/1.jpg.")
    raise InputError(
        f"{path} is not data in a format that Meadow reads",
        "Name a folder with a folder of images for each class, or CSV, HDF5, LEAF JSON, NPZ or IDX files. "
        "For anything else, define load_data(path) in your model file.",
    )


def _having(suffixes: tuple[str, ...], entries: Files) -> Files:
    return {part: [e for e in found if e.suffix.lower() in suffixes and e.is_file()] for part, found in entries.items()}


def _require_both_parts(files: Files, folders: dict[str, Path]) -> None:
    for part, found in files.items():
        if not found:
            raise InputError(f"{folders[part]} holds no data of the other part's kind", "Fill it, or remove it.")


def _by_name(files: list[Path], unused: list[Path]) -> Files:
    """Beside a train.csv, a test.csv is the test part. Alone it is just a file's name."""

    def named(*words: str) -> list[Path]:
        return [file for file in files if set(words) & set(re.findall("[a-z]+", file.stem.lower()))]

    train = [file for file in named("train", "training") if file not in named("test")]
    test = named("test", "testing") or named("val", "valid", "validation")
    if not train or not test:
        return {"": files}
    unused += [file for file in files if file not in train + test]
    return {"_train": train, "_test": test}

"""Finds the reader for a path, the files that it will read, and the files that it will skip."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from meadow.data.decoding import Decoding, Files
from meadow.data.options import Reading
from meadow.data.readers import hdf5, idx, images, leaf, log_files, npz, table
from meadow.data.readers.folders import part_folders, train_and_test_among, visible, walk
from meadow.errors import InputError

Reader = Callable[[Files, Decoding], None]

HDF5, CSV = (".h5", ".hdf5", ".hdf"), (".csv", ".tsv")
# In the order of preference, since a data set often has a manifest or a description beside it.
READERS: dict[tuple[str, ...], Reader] = {(".npz",): npz.read, HDF5: hdf5.read, CSV: table.read, (".json",): leaf.read}
SEARCHED = 10_000  # the most files to search for data that the user may also have meant


@dataclass(frozen=True)
class Source:
    read: Reader
    files: Files
    unused: list[Path]

    def stamps(self) -> Iterator[bytes]:
        """Yield fingerprints that change when a file does. They include the ctime, since a copy can keep the mtime."""
        yield repr(self.unused).encode()
        for part, files in self.files.items():
            for file in files:
                yield repr((part, str(file), images.stamp(file))).encode()


def find_source(path: Path, has_label: bool, reading: Reading | None = None) -> Source:
    """Choose the reader and its files. If the settings name a label, a table is preferred to the images beside it."""
    if found := idx.find_files(path):
        return Source(idx.read, found, [])
    folders, unused = part_folders(path)
    beside = {part: visible(folder) if folder.is_dir() else [folder] for part, folder in folders.items()}
    tables = [file for files in _having(HDF5 + CSV, beside).values() for file in files]
    is_other = any(_having((".npz",), beside).values()) or (tables and has_label)
    if not is_other and images.class_folders(folders) > bool(tables):  # a single folder may hold a table's plots
        return Source(images.read, images.find_files(folders), unused + tables)
    reading = reading or Reading()
    for suffixes, read in READERS.items():
        files = _having(suffixes, beside)
        if read is table.read and not reading.is_0_2:
            files, suffixes = _logs(folders, beside, reading), log_files.SUFFIXES
        if any(files.values()):
            _require_both_parts(files, folders)
            files = _by_name(files[""], path) if "" in files else files
            return Source(read, files, unused + _skipped_files(path, suffixes, files, unused))
    if any(_having(images.SUFFIXES, beside).values()):
        raise InputError(f"{path} holds images, but not in a folder for each class", "Sort them, as in cat/1.jpg.")
    raise InputError(
        f"{path} is not data in a format that Meadow reads",
        "Name a folder with a folder of images for each class, or CSV, JSON Lines, HDF5, LEAF JSON, NPZ or IDX files. "
        "For anything else, define load_data(path) in your model file.",
    )


def _having(suffixes: tuple[str, ...], entries: Files) -> Files:
    return {part: [e for e in found if e.suffix.lower() in suffixes and e.is_file()] for part, found in entries.items()}


def _require_both_parts(files: Files, folders: dict[str, Path]) -> None:
    for part, found in files.items():
        if not found:
            raise InputError(f"{folders[part]} holds no data of the other part's kind", "Fill it, or remove it.")


def _logs(folders: dict[str, Path], beside: Files, reading: Reading) -> Files:
    """Return the table files. A README.txt or a folder of summaries beside LEAF files or images does not count."""
    logs = {part: log_files.find_logs(folder, reading.subfolders) for part, folder in folders.items()}
    documents = [file for files in _having((".json",), beside).values() for file in files]
    is_leaf = any(not log_files.is_json_lines(file) for file in documents)
    has_images = any(_having(images.SUFFIXES, beside).values())
    is_log_beside = any(
        file in beside[part] and log_files.is_surely_a_log(file) for part in logs for file in logs[part]
    )
    return {} if (is_leaf or has_images) and not is_log_beside else logs


def _by_name(files: list[Path], top: Path) -> Files:
    """Sort files into parts by their names and their folders' names. A test.csv counts only beside a train.csv."""
    names = {file.with_name(" ".join(file.relative_to(top).parts) or file.name): file for file in files}
    train, test = ([names[each] for each in found] for found in train_and_test_among(list(names)))
    return {"_train": train, "_test": test} if train and test else {"": files}


def _skipped_files(path: Path, suffixes: tuple[str, ...], files: Files, unused: list[Path]) -> list[Path]:
    """Return unread files of the same kind: elsewhere in the folder, or compressed or rotated, as log.csv.1 is."""
    chosen, others = {file for found in files.values() for file in found}, []
    with suppress(OSError, InputError):  # a folder that cannot be listed is not data
        for file in islice(walk(path), SEARCHED) if path.is_dir() else ():
            if (
                file not in chosen
                and {*map(str.lower, file.suffixes)} & {*suffixes}
                and not {*file.parents} & {*unused}
            ):
                others.append(file)
    return others

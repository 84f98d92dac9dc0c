"""Finds the reader for a path, the files that it will read, and the files that it will skip."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from meadow.data.decoding import Decoding, Files
from meadow.data.options import Reading
from meadow.data.readers import hdf5, idx, images, leaf, log_files, npz, sound, table
from meadow.data.readers.detection import is_yolo, layout_of, refuse_detection
from meadow.data.readers.file_kinds import Media, has_rows_of_numbers, is_leaf
from meadow.data.readers.folders import part_folders, train_and_test_among, visible, walk
from meadow.errors import InputError

Reader = Callable[[Files, Decoding], None]

HDF5, CSV = (".h5", ".hdf5", ".hdf"), (".csv", ".tsv")
# In the order of preference, since a data set often has a manifest or a description beside it.
READERS: dict[tuple[str, ...], Reader] = {(".npz",): npz.read, HDF5: hdf5.read, CSV: table.read, (".json",): leaf.read}
KINDS: dict[Reader, str] = {images.read: "images", sound.read: "sound", table.read: "tables", npz.read: "NPZ"}
KINDS |= {hdf5.read: "HDF5", leaf.read: "LEAF", idx.read: "IDX"}
MOSTLY = 10  # one kind of file is the data if it outnumbers another kind so many times
SEARCHED = 10_000  # the most files to search for data that the user may also have meant


@dataclass(frozen=True)
class Source:
    read: Reader
    files: Files
    unused: list[Path]
    unread_sound: bool = False  # sound files lie beside the data, and the user may have meant those

    @property
    def kind(self) -> str:
        return KINDS[self.read]

    def stamps(self) -> Iterator[bytes]:
        """Yield fingerprints that change when a file does. They include the ctime, since a copy can keep the mtime."""
        yield repr(self.unused).encode() + b"sound" * self.unread_sound
        for part, files in self.files.items():
            for file in files:
                yield repr((part, str(file), images.stamp(file))).encode()


def find_source(path: Path, has_label: bool, reading: Reading | None = None) -> Source:
    """Choose the reader and its files. If the settings name a label, a table is preferred to the images beside it."""
    reading = reading or Reading()
    if found := idx.find_files(path, needs_labels=reading.target != "anomalies"):
        return Source(idx.read, found, [])
    folders, unused = part_folders(path)
    beside = {part: visible(folder) if folder.is_dir() else [folder] for part, folder in folders.items()}
    tables = _all(_having(HDF5 + CSV, beside))
    media = Media.count(folders)
    is_other = any(_having((".npz",), beside).values()) or (tables and has_label)
    read = None if is_other else _media_reader(media, folders, beside, reading)
    may_have_boxes = read is images.read or (
        (media.images or path.is_file()) and not is_other and not _other_data(folders, beside, reading)
    )
    if may_have_boxes and reading.target != "anomalies" and not reading.is_0_2:
        refuse_detection(path, folders)
    if read:
        return Source(read, images.find_files(folders), unused + tables)
    if reading.user_by and path.is_dir() and (source := _arrays_of_users(path, folders, beside, unused)):
        return source
    for suffixes, read in READERS.items():
        files = _having(suffixes, beside)
        if read is table.read and not reading.is_0_2:
            files, suffixes = _logs(folders, beside, reading), log_files.SUFFIXES
        if any(files.values()):
            _require_both_parts(files, folders)
            files = _by_name(files[""], path) if "" in files else files
            return Source(read, files, unused + _skipped_files(path, suffixes, files, unused), media.clip_folders > 1)
    for count, what, example in ((media.images, "images", "cat/1.jpg"), (media.clips, "sound", "yes/1.wav")):
        if count:
            hint = f"Sort them, as in {example}. To find anomalies without labels, set training.target: anomalies."
            raise InputError(f"{path} holds {what}, but not in a folder for each class", hint)
    raise InputError(
        f"{path} is not data in a format that Meadow reads",
        "Name a folder with a folder of images or WAV files for each class, or CSV, JSON Lines, HDF5, LEAF JSON, NPZ "
        "or IDX files. For anything else, define load_data(path) in your model file.",
    )


def _arrays_of_users(path: Path, folders: dict[str, Path], beside: Files, unused: list[Path]) -> Source | None:
    """Return the NPZ or HDF5 files in the users' folders, unless those hold tables, or arrays lie beside them."""
    inner = images.find_files(folders)
    arrays, logs = (_all(_having(suffixes, inner)) for suffixes in ((".npz", *HDF5), log_files.SUFFIXES))
    if any(_having((".npz", *HDF5), beside).values()) or (logs and len(arrays) <= 2 * len(logs)):
        return None
    for suffixes in (".npz",), HDF5:
        if any((files := _having(suffixes, inner)).values()):
            _require_both_parts(files, folders)
            files = _by_name(files[""], path) if "" in files else files
            return Source(READERS[suffixes], files, unused + logs + _skipped_files(path, suffixes, files, unused))
    return None


def _media_reader(media: Media, folders: dict[str, Path], beside: Files, reading: Reading) -> Reader | None:
    """Return the reader of images or of sound, if those are the data. Sound gives way to every other kind of data."""
    tables = _all(_having(HDF5 + CSV, beside))
    is_sound = media.clips > MOSTLY * media.images
    names_columns = reading.label or reading.inputs or reading.ignore or reading.window
    is_new_job = reading.target == "anomalies" or reading.user_by or reading.horizon
    if is_new_job and names_columns and _other_data(folders, beside, reading):
        return None
    if reading.target == "anomalies":  # there are no classes to go by, so the number of files decides
        count = media.clips if is_sound else media.images
        is_data = count and count > MOSTLY * len(_other_data(folders, beside, reading))
        return (sound.read if is_sound else images.read) if is_data else None
    classes = images.class_folders(folders)
    if is_sound and media.clip_folders and classes < 2 and not _other_data(folders, beside, reading):
        return sound.read
    return images.read if classes > bool(tables) else None  # a single folder may hold a table's plots


def _other_data(folders: dict[str, Path], beside: Files, reading: Reading) -> list[Path]:
    """Return the files that surely are data for another reader, unlike a README.txt, an info.json or boxes."""
    logs = [file for folder in folders.values() for file in log_files.find_logs(folder, reading.subfolders)]
    documents = filter(is_leaf, _all(_having((".json",), beside)))
    return [*_all(_having((".npz", *HDF5), beside)), *filter(_is_a_table, logs), *documents]


def _is_a_table(log: Path) -> bool:
    return not layout_of(log) if log_files.is_surely_a_log(log) else has_rows_of_numbers(log) and not is_yolo(log)


def _all(files: Files) -> list[Path]:
    return [file for found in files.values() for file in found]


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
    has_document = any(not log_files.is_json_lines(file) for file in documents)
    has_images = any(_having(images.SUFFIXES, beside).values())
    is_log_beside = any(
        file in beside[part] and log_files.is_surely_a_log(file) for part in logs for file in logs[part]
    )
    return {} if (has_document or has_images) and not is_log_beside else logs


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

"""Recognises data sets for object detection, whose folders would otherwise be taken for classes."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from meadow.data.readers.file_kinds import head
from meadow.data.readers.folders import TEST, TRAIN, VALIDATION, is_named, visible
from meadow.data.readers.images import SUFFIXES
from meadow.errors import InputError

MOST_FOLDERS = 200
LOOKED_AT = 50  # annotation files in each folder. An image with no object has an empty one
STRAYS = 0.5  # text files beside a smaller share of the images are not their annotations
IMAGE_FOLDER = re.compile(r"(jpe?g|png)?[-_]?(images?|imgs?)(?![a-z]).*|segmentation.*|obj|data|export", re.I)
ANNOTATION_FOLDERS = ("labels", "annotations")
YOLO_LINE = re.compile(rb"\d+(\.0*)?([ \t]+-?(\d?\.\d+|[01]\.?)(e-?\d+)?){4,}", re.I)
# By suffix, the layout's name and the patterns that the start of such a file has.
SIGNS: dict[str, dict[str, tuple[bytes, ...]]] = {
    ".yaml": {"YOLO": (rb"(?m)^names\s*:", rb"(?m)^train\s*:")},
    ".xml": {"Pascal VOC": (rb"<bndbox>",), "CVAT": (rb"<box ", rb"xtl=")},
    ".json": {
        "COCO": (rb'"(images|annotations)"\s*:\s*\[', rb'"(file_name|bbox|segmentation)"\s*:'),
        "LabelMe": (rb'"shapes"\s*:', rb'"points"\s*:'),
        "Create ML": (rb'"annotations"\s*:', rb'"coordinates"\s*:'),
    },
    ".csv": {"CSV": (rb"(?i)\A[^\n]*x_?min", rb"(?i)\A[^\n]*y_?max", rb"(?i)\.(jpe?g|png|bmp)\b")},
}
HINT = (
    "Meadow's readers give an image one class, and do not read boxes. To classify the objects, crop each box into a "
    "folder for its class, as in cat/1.jpg. To train a detector, write load_data(path) and your own model."
)


def refuse_detection(path: Path, parts: dict[str, Path]) -> None:
    """Raise InputError if the images have boxes, unless they also lie in folders that can be classes."""
    if path.is_file():
        found = [(layout, path)] if (layout := layout_of(path)) and layout != "CSV" else []
    elif _has_class_folders(parts):
        return
    else:
        beside = [path.parent / name for name in (*ANNOTATION_FOLDERS, "Annotations")]
        tops = [path, *(each for each in beside if IMAGE_FOLDER.fullmatch(path.name) and each.is_dir())]
        found = list(islice(_annotations(tops), 1))
    for layout, file in found:
        shown = file.relative_to(path if file != path and file.is_relative_to(path) else path.parent)
        raise InputError(f"{path} is data for object detection ({layout}: see {shown})", HINT)


def layout_of(file: Path) -> str | None:
    """Return the name of the format in which the file describes boxes, if it does."""
    start, suffix = head(file).removeprefix(b"\xef\xbb\xbf"), file.suffix.lower().replace(".yml", ".yaml")
    signs = SIGNS.get(suffix, {})
    return next((name for name, patterns in signs.items() if all(re.search(each, start) for each in patterns)), None)


def _has_class_folders(parts: dict[str, Path]) -> bool:
    """Whether the images lie in several folders that are not named for a part or for a kind of file."""
    folders = (each for top in parts.values() for each in visible(top) if each.is_dir())
    names = {
        folder.name
        for folder in folders
        if not (is_named(folder.name, TRAIN + TEST + VALIDATION) or IMAGE_FOLDER.fullmatch(folder.name))
        and not _pairs_images_with_labels(folder)
        and _holds_images(folder)
    }
    return len(names) > 1 and not any(map(_pairs_images_with_labels, parts.values()))


def _pairs_images_with_labels(folder: Path) -> bool:
    names = {each.name.lower() for each in visible(folder)}
    return bool(names.intersection(ANNOTATION_FOLDERS) and names & {"images", "jpegimages"})


def _holds_images(folder: Path) -> bool:
    return any(file.suffix.lower() in SUFFIXES for files in _listings([folder]) for file in files)


def _annotations(tops: list[Path]) -> Iterator[tuple[str, Path]]:
    """Yield files with boxes, and their layouts."""
    listings = list(_listings(tops))
    if not (stems := {file.stem for files in listings for file in files if file.suffix.lower() in SUFFIXES}):
        return
    for files in listings:
        for file in islice((each for each in files if each.suffix.lower() in (*SIGNS, ".yml")), LOOKED_AT):
            if layout := layout_of(file):
                yield layout, file
    texts = [file for files in listings for file in files if file.suffix.lower() == ".txt" and file.stem in stems]
    if len(texts) < STRAYS * len(stems):
        texts = [file for file in texts if "labels" in (each.lower() for each in file.parts[-3:])]
    yield from (("YOLO", file) for file in texts[:: len(texts) // LOOKED_AT + 1] if is_yolo(file))


def is_yolo(file: Path) -> bool:
    first = head(file).removeprefix(b"\xef\xbb\xbf").strip().partition(b"\n")[0]
    return bool(YOLO_LINE.fullmatch(first.strip()))


def _listings(tops: list[Path]) -> Iterator[list[Path]]:
    """Yield the entries of each folder, the outer folders first."""
    folders = list(tops)
    for folder in islice(folders, MOST_FOLDERS):
        with suppress(OSError):
            yield (entries := visible(folder))
            folders += [each for each in entries if each.suffix.lower() not in (*SUFFIXES, ".txt") and each.is_dir()]

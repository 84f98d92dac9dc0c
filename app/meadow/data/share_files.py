"""Writes a share of a data set as self-contained files, for a device to read."""

import math
import shutil
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np

from meadow.data.arrays import Array, chunks, mapped, rows_in_a_chunk, write_header
from meadow.data.dataset import Dataset, Layout, Part
from meadow.data.readers.folders import part_folders
from meadow.data.readers.npz import LAYOUT

SHARE = "data.npz"


def write_share(share: Dataset, source: Path, folder: Path) -> None:
    """Write the share as one NPZ file. Image and sound files are copied, to be read at any model's size or rate."""
    folder.mkdir(parents=True, exist_ok=True)
    if not _beside(share.parts["train"], "sources").exists():
        with (folder / SHARE).open("wb") as file:
            write_npz(share, file)
        return
    tops, _ = part_folders(source)
    for name, part in share.parts.items():
        top = tops.get(part.x.stem.removeprefix("x"), source)  # in USER/train/CLASS, a part has no one folder
        sources, names = _beside(part, "sources"), _beside(part, "names")  # `names` only where there are users
        paths = (mapped(each)[part.rows].tolist() for each in (sources, names if names.exists() else sources))
        for relative, in_share in zip(*paths, strict=True):
            (copy := folder / name / in_share).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(top / relative, copy)


def write_npz(share: Dataset, file: IO[bytes]) -> None:
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, part in share.parts.items():
            arrays = {"x": _inputs(part, share.layout), "y": chunks(part.y, part.rows)}
            for axis, pieces in arrays.items() if len(part.rows) else ():
                with archive.open(f"{axis}_{name}.npy", "w", force_zip64=True) as member:
                    for number, piece in enumerate(pieces):
                        if number == 0:
                            write_header(member, piece.dtype, (len(part.rows), *piece.shape[1:]))
                        member.write(piece.tobytes())
        if share.layout.columns or share.layout.sixteen_bit or share.layout.sound or share.layout.from_dataset:
            archive.writestr(LAYOUT, _whole_windows(share).model_dump_json(exclude={"window"}))


def _whole_windows(share: Dataset) -> Layout:
    """Return the layout once each window is stored whole. A device must still know which windows overlap."""
    layout, steps = share.layout, np.diff(share.parts["train"].rows)
    if not (layout.window and len(steps)):
        return layout
    span = layout.window + (layout.horizon or 0)
    return layout.model_copy(update={"overlap": math.ceil(span / max(np.median(steps), 1))})


def _beside(part: Part, name: str) -> Path:
    """Return the file of that `name` that lists something for each of the part's examples."""
    return part.x.with_name(f"{name}{part.x.name[1:]}")


def _inputs(part: Part, layout: Layout) -> Iterator[Array]:
    if (window := layout.window) is None:
        yield from chunks(part.x, part.rows)
        return
    step = rows_in_a_chunk(mapped(part.x)[:window].nbytes)
    offsets = np.arange(1 - window, 1) - (layout.horizon or 0)
    for start in range(0, len(part.rows), step):
        yield mapped(part.x)[part.rows[start : start + step, None] + offsets]

"""Splits the data of a private run. Adding or removing a training example moves no other example.

So there is none of the usual care that each class and each user is on both sides.
"""

from dataclasses import replace

import numpy as np

from meadow.data.arrays import Array, chunks, form, mapped
from meadow.data.dataset import Part
from meadow.data.decoding import Decoding
from meadow.data.example_keys import array_keys, digest
from meadow.data.private.record import PrivateRecord
from meadow.data.row_keys import save_row_keys

DECIDE_KEYS = {"encoding", "sample_rate", "clip_length"}


def private_parts(decoding: Decoding, loader_key: str | None) -> dict[str, Part]:
    """Return the training and the held-out examples, and record them. `loader_key` is that of a `load_data`."""
    out, reading, record = decoding.out, decoding.reading, PrivateRecord(decoding.sides)
    names = [name for name in ("_train", "", "_test") if (out / f"x{name}.npy").exists()]
    first, last, has_test_part = names[0], names[-1], "_test" in names
    with np.errstate(over="ignore"):
        decoding.keys |= {name: array_keys(out / f"x{name}.npy") for name in names if name not in decoding.keys}
    save_row_keys(decoding)
    keys = decoding.keys
    if (held := decoding.held_out.get(last)) is None:
        # A share's stored windows overlap, and so cannot be split one by one.
        share = 1 if has_test_part else 0 if decoding.layout.overlap > 1 and reading.holdout < 1 else reading.holdout
        held = record.holds_out(keys[last], share)
    trains = np.ones(len(keys[first]), bool) if has_test_part else ~held
    way = _way_of_reading(decoding, first, loader_key)
    if not has_test_part:
        record.require_recognised(way, keys[first], keys[last][held])
    if reading.holdout < 1:  # a device that only evaluates trains on nothing
        record.add(keys[first][trains], keys[last][held], decoding.layout.identifying, way)
    unreadable = decoding.findings.unreadable
    parts = {"train": _examples(decoding, first, trains), "test": _examples(decoding, last, held)}
    if decoding.findings.unreadable > unreadable:
        decoding.require_mostly_readable(sum(len(part.rows) for part in parts.values()), "examples")
    return parts


def _way_of_reading(decoding: Decoding, part: str, loader_key: str | None) -> int:
    """Return a hash of what decides an example's key, besides its values. A `load_data` may differ in every run."""
    layout, settings = decoding.layout, decoding.reading.model_dump(include=DECIDE_KEYS)
    if layout.columns:
        present = {use.name.casefold() for use in decoding.overview.columns}
        kind: object = sorted(present.intersection(layout.identifying)), bool(layout.window)
    else:
        is_files = (decoding.out / f"digests{part}.npy").exists()
        kind = is_files or form(mapped(decoding.out / f"x{part}.npy"))
    return digest(repr((settings, kind, loader_key)).encode())


def _examples(decoding: Decoding, name: str, chosen: Array) -> Part:
    rows = np.concatenate(decoding.series[name]) if decoding.series else np.arange(len(chosen))
    part = Part(decoding.out / f"x{name}.npy", decoding.out / f"y{name}.npy", rows[chosen[rows]])
    for file in (part.y,) if decoding.layout.columns else (part.x, part.y):  # only a table's inputs may have gaps
        if not (is_finite := np.concatenate([np.zeros(0, bool), *map(_is_finite, chunks(file, part.rows))])).all():
            for row in part.rows[~is_finite].tolist():
                decoding.leave_out(f"{file.stem}[{row}]", "it holds NaN or infinity")
            part = replace(part, rows=part.rows[is_finite])
    return part


def _is_finite(chunk: Array) -> Array:
    found = np.ones(len(chunk), bool)
    for values in [chunk[name] for name in chunk.dtype.names] if chunk.dtype.names else [chunk]:
        if values.dtype.kind == "f":
            with np.errstate(over="ignore"):  # a value too large for the model's float32 counts as infinite
                found &= np.isfinite(values.astype(np.float32)).reshape(len(chunk), -1).all(axis=1)
    return found

"""A hash of each decoded row with its label, and the digest of a whole data set that is made from them.

Unlike an example's key, which decides its side of the split, a row's hash changes when the row is relabelled.
The hashes never leave the device.
"""

import hashlib
import json
import secrets
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from meadow.data.arrays import Array, chunks, mapped
from meadow.data.dataset import Column, Dataset, Layout, Part
from meadow.data.example_keys import BASE, digest, mix, numbering_repeats
from meadow.files import replacing
from meadow.trainer.packed_targets import is_packed, without_padding

NARROW = 64  # values in a row. A wider row is quicker to hash on its own
CONTEXT = 16  # rows
SAMPLED, DISTINCT = 10_000, 0.9


def content_digest(dataset: Dataset) -> str:
    """Return a hash of the examples and labels. It does not depend on which of them were held out for testing."""
    sums: dict[str, Array] = {}
    for part in dataset.parts.values():
        # The split drops the windows that lie on both sides, so whole files are hashed. A share has only some rows.
        rows = None if part.x.parent == dataset.folder else part.rows
        if rows is None and part.x.name in sums:
            continue
        hashes = row_hashes(part, dataset.layout)
        hashes = hashes if rows is None else hashes[rows]
        found = np.array([len(hashes), hashes.sum(), mix(hashes).sum()], np.uint64)
        sums[part.x.name] = found + sums.get(part.x.name, np.uint64(0))
    summed = {name: each.tolist() for name, each in sorted(sums.items())}
    return hashlib.sha256(json.dumps([summed, dataset.layout.window, dataset.layout.horizon]).encode()).hexdigest()


def row_hashes(part: Part, layout: Layout) -> Array:
    """Return the hash of every row in a part's files. They are worked out once, and kept beside those files."""
    cached = part.x.with_name(f"hashes-{part.x.name}")
    with suppress(OSError, ValueError, EOFError):
        if (hashes := mapped(cached)).shape == (len(mapped(part.y)),):
            return hashes
    hashes = mix(_of_file(part.x, layout.columns) * np.uint64(BASE) + _of_file(part.y, ()))
    first = hashes[:SAMPLED]
    if layout.window or (layout.columns and len(np.unique(first)) < DISTINCT * len(first)):
        hashes = _in_context(hashes)
    hashes = numbering_repeats(hashes)
    # The folder may be read-only or its disk full, and the devices of a one-machine run may all write at once.
    with suppress(OSError), replacing(cached, f".{secrets.token_hex(4)}-") as draft:
        np.save(draft, hashes)
    return hashes


def own_hashes(part: Part, layout: Layout) -> Array:
    """Return a hash for each of a part's examples that depends on no other row."""
    pairs = (part.x, layout.columns), (part.y, ())
    x, y = (_of_file(path, columns, part.rows) for path, columns in pairs)
    return mix(x * np.uint64(BASE) + y)


def _in_context(hashes: Array) -> Array:
    """Hash each row with those before it, where their order matters or is all that tells equal rows apart."""
    result = hashes.copy()
    for back in range(1, CONTEXT):
        result[back:] = result[back:] * np.uint64(BASE) + hashes[:-back]
    return mix(result)


def _of_file(path: Path, columns: Sequence[Column], rows: Array | None = None) -> Array:
    pieces = (_of_table(chunk, columns) if columns else _of_array(chunk) for chunk in chunks(path, rows))
    return np.concatenate([np.zeros(0, np.uint64), *pieces])


def _of_table(rows: Array, columns: Sequence[Column]) -> Array:
    """Hash columns and categories by name, since a new category changes the indices of the others."""
    values = _bits(rows).reshape(len(rows), -1, len(columns))
    for place, column in enumerate(columns):
        if column.categories is not None:
            indices = np.nan_to_num(rows.reshape(values.shape)[..., place], nan=-1).astype(int)
            values[..., place] = _of_texts([*column.categories, ""])[indices]
    return _summed((values ^ _of_texts([column.name for column in columns])).reshape(len(rows), -1))


def _of_array(rows: Array) -> Array:
    """Hash by value, since one longer label or one fraction changes the type of the whole array."""
    if is_packed(rows):
        return np.fromiter((digest(without_padding(row.tobytes())) for row in rows), np.uint64)
    if names := rows.dtype.names:
        fields = [_of_array(rows[name]) ^ _of_texts([name]) for name in sorted(names)]
        return _summed(np.stack(fields, axis=1))
    flat, shape = rows.reshape(len(rows), -1), _of_texts([str(rows.shape[1:])])
    if rows.dtype.kind in "US":
        texts, places = np.unique(flat, return_inverse=True)
        return _summed(_of_texts(list(map(str, texts.tolist())))[places.reshape(flat.shape)])
    if flat.shape[1] <= NARROW:
        return _summed(_bits(flat) ^ shape)
    hashes: Array = np.fromiter((digest(row.tobytes()) for row in flat), np.uint64) ^ shape
    return hashes


def _of_texts(texts: Sequence[str]) -> Array:
    return np.array([digest(text.encode(errors="surrogatepass")) for text in texts], np.uint64)


def _bits(values: Array) -> Array:
    numbers = values.astype(np.float64) + 0.0  # -0.0 becomes 0.0
    numbers[np.isnan(numbers)] = np.nan
    return numbers.view(np.uint64)


def _summed(values: Array) -> Array:
    places = mix(np.arange(1, values.shape[1] + 1, dtype=np.uint64))
    return mix(mix(mix(values) + places).sum(axis=1))

"""Stores a list of arrays, such as a model's frozen weights, in NumPy's .npz format."""

import io
from typing import Any, Dict, List, Sequence

import numpy as np

NAMED = "tensor:"  # keeps a name such as "file" from being taken for a parameter of `savez`


def pack_arrays(arrays: Sequence[Any]) -> bytes:
    stream = io.BytesIO()
    np.savez(stream, *arrays)
    return stream.getvalue()


def read_arrays(path: str) -> List[Any]:
    with np.load(path) as archive:
        return [archive[f"arr_{index}"] for index in range(len(archive.files))]


def pack_named(arrays: Dict[str, Any]) -> bytes:
    stream = io.BytesIO()
    np.savez(stream, **{NAMED + name: array for name, array in arrays.items()})
    return stream.getvalue()


def read_named(path: str) -> Dict[str, Any]:
    """Return what `pack_named` stored, or {} for a file that holds a list."""
    with np.load(path) as archive:
        return {key[len(NAMED) :]: archive[key] for key in archive.files if key.startswith(NAMED)}

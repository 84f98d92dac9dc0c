"""Stores a list of arrays, such as a model's frozen weights, in NumPy's .npz format."""

import io
from typing import Any, List, Sequence

import numpy as np


def pack_arrays(arrays: Sequence[Any]) -> bytes:
    stream = io.BytesIO()
    np.savez(stream, *arrays)
    return stream.getvalue()


def read_arrays(path: str) -> List[Any]:
    with np.load(path) as archive:
        return [archive[f"arr_{index}"] for index in range(len(archive.files))]

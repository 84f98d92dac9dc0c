"""Reads a file of weights as arrays by name. Its content tells its format, since Chainer's files have any ending."""

import zipfile
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from meadow.data.arrays import Array
from meadow.data.readers.folders import natural
from meadow.errors import InputError

FORMATS = "Give Chainer's NPZ, a state dictionary from torch.save, or a safetensors file."
SNAPSHOT = "updater/model:main/"  # where Chainer's trainer keeps the model, beside its optimizer and its log
OTHER_FILES = {
    b"\x89HDF": (
        "is an HDF5 file",
        "--from takes Keras's files as they are. From Chainer, save with chainer.serializers.save_npz.",
    ),
    b"version https://git-lfs": ("is a Git LFS pointer", "Fetch the weights with git lfs pull."),
    b"\x1f\x8b": ("is compressed with gzip", "Unpack it first."),
}
DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError)
SAFETENSORS_TYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "I64": "<i8", "I32": "<i4", "I16": "<i2", "BOOL": "?"}

ReadPyTorch = Callable[[Path], dict[str, Array]]


def read_weights(path: Path, read_pytorch: ReadPyTorch) -> dict[str, Array]:
    """Return the arrays in the order in which they were saved. A safetensors file keeps none, so they go by name."""
    if not path.is_file():
        raise InputError(f"{path} {'is a folder' if path.is_dir() else 'does not exist'}", FORMATS)
    with path.open("rb") as file:
        start = file.read(64)
    if start[8:9] == b"{":
        return _read_safetensors(path)
    if start.startswith(b"\x80"):  # PyTorch's format before 1.6
        return read_pytorch(path)
    if start.startswith(b"PK"):
        members = _members(path)
        if any(name.endswith("data.pkl") for name in members):
            return read_pytorch(path)
        if "model.weights.h5" in members:
            raise InputError(f"{path} is a Keras model", "--from takes it as it is.")
        is_snapshot = any(name.startswith(SNAPSHOT) for name in members)
        return read_npz(path, SNAPSHOT * is_snapshot)
    known = (said for magic, said in OTHER_FILES.items() if start.startswith(magic))
    problem, hint = next(known, ("holds no weights that Meadow reads", FORMATS))
    raise InputError(f"{path} {problem}", hint)


def read_npz(path: Path, prefix: str = "") -> dict[str, Array]:
    """Return the arrays whose names start with `prefix`, without it, in the file's order."""
    names = [name.removesuffix(".npy") for name in _members(path) if name.endswith(".npy") and name.startswith(prefix)]
    if not names:
        raise InputError(f"{path} is a zip archive without NumPy's arrays", "If the file is inside it, unpack it.")
    with np.load(path) as archive:
        return {name.removeprefix(prefix): _numbers(archive, name, path) for name in names}


def write_npz(path: Path, arrays: dict[str, Array]) -> None:
    with zipfile.ZipFile(path, "w") as archive:  # np.savez would take a layer named `file` for its own argument
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)


def _members(path: Path) -> list[str]:
    """Return the names in a zip archive whose checksums are right. NumPy does not always read far enough to tell."""
    with path.open("rb") as file, suppress(*DAMAGE), zipfile.ZipFile(file) as archive:
        if archive.testzip() is None:
            return archive.namelist()
    raise InputError(f"{path} is cut short, damaged or not an NPZ file", "Save or copy it again.")


def _numbers(archive: Any, name: str, path: Path) -> Array:
    try:
        array: Array = archive[name]
    except DAMAGE as error:
        if "Object arrays" not in str(error):
            raise InputError(f"{path} is damaged at {name!r}", "Save or copy it again.") from None
        hint = "Save plain arrays. Chainer gives a link its weights on its first call, so run the model before saving."
        raise InputError(f"{path}: {name!r} holds Python objects, and not numbers", hint) from None
    if not isinstance(array, np.ndarray) or array.dtype.kind not in "fiub":
        raise InputError(f"{path}: {name!r} does not hold real numbers", "Save it as float32, or leave it out.")
    return array


def _read_safetensors(path: Path) -> dict[str, Array]:
    try:
        import safetensors
    except ImportError:
        raise InputError(f"reading {path} needs the safetensors library", "Run pip install safetensors.") from None
    try:
        tensors = safetensors.deserialize(path.read_bytes())  # type: ignore[no-untyped-call, unused-ignore]
    except safetensors.SafetensorError as error:
        raise InputError(f"{path} is cut short or damaged: {error}", "Download or copy it again.") from None
    return {name: _array(tensor, f"{path}: {name!r}") for name, tensor in sorted(tensors, key=_name)}


def _name(entry: tuple[str, Any]) -> Any:
    return natural(entry[0])


def _array(tensor: dict[str, Any], place: str) -> Array:
    values: Array
    if tensor["dtype"] == "BF16":  # NumPy lacks this type, which is the upper half of a float32
        values = (np.frombuffer(tensor["data"], "<u2").astype("uint32") << 16).view("float32")
    elif tensor["dtype"] in SAFETENSORS_TYPES:
        values = np.frombuffer(tensor["data"], SAFETENSORS_TYPES[tensor["dtype"]])
    else:
        raise InputError(f"{place} has the type {tensor['dtype']}", "Import the weights from before quantization.")
    return values.reshape(tensor["shape"])

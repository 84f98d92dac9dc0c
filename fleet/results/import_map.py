"""Reads the map that `fleet import --map` names."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fleet.config.document import Document, KeyPath, read_document
from meadow.errors import InputError
from meadow.importing.layer_map import LayerMap

LISTS = ("new", "skip", "keep_order")
FORMAT = "A map has `layers`, with lines of `MODEL'S LAYER: SOURCE'S LAYER`, and the lists new, skip and keep_order."


def read_map(path: Path | None, new: Sequence[str], skip: Sequence[str]) -> LayerMap:
    """Return the map in the file, if there is one, with the names from --new and --skip added."""
    if path and not path.is_file():
        raise InputError(f"--map {path}: there is no such file", FORMAT)
    document = read_document(path) if path else Document()
    values = {key: value for key, value in document.values.items() if value is not None}
    for key, value in document.values.items():
        if key not in ("layers", *LISTS):
            raise _mistake(document, (key,), f"{key} is not a key of a map", FORMAT)
        if key == "layers" and not isinstance(value, dict | None):
            raise _mistake(document, (key,), "layers must pair names", FORMAT)
    layers = {ours: _name(theirs, document, ("layers", ours)) for ours, theirs in values.get("layers", {}).items()}
    for ours, theirs in layers.items():
        if (first := next(name for name in layers if layers[name] == theirs)) != ours:
            raise _mistake(document, ("layers", ours), f"{theirs} goes to both {first} and {ours}", "Keep one of them.")
    lists = {key: [_name(each, document, (key,)) for each in _listed(values.get(key, []))] for key in LISTS}
    return LayerMap(layers, [*lists["new"], *new], [*lists["skip"], *skip], lists["keep_order"])


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _name(value: Any, document: Document, keys: KeyPath) -> str:
    if type(value) not in (str, int):  # as a number, 1.10 would be 1.1
        raise _mistake(document, keys, f"{'.'.join(keys)} needs a layer's name", 'Put a name such as "1.0" in quotes.')
    return str(value)


def _mistake(document: Document, keys: KeyPath, problem: str, hint: str) -> InputError:
    origin = document.origin(keys)
    return InputError(f"{origin.place}: {problem}" if origin else problem, hint)

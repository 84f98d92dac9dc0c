"""Reads the state dictionary in a .pt or .safetensors file, on the server or a laptop. No code in it is run."""

import inspect
import re
import warnings
import zipfile
from typing import Any, Dict, Mapping

import torch

from meadow.trainer.errors import Refusal

SAVE = "Save the weights alone, with torch.save(model.state_dict(), path)."
AGAIN = "Save or copy it again."


def read_state(path: str, called: str = "") -> Dict[str, Any]:
    """Return the file's tensors by name, or raise Refusal with the fix. `called` is the file's name in messages."""
    called = called or path
    if path.endswith(".safetensors"):
        return _read_safetensors(path, called)
    return _state_in(_load(path, called), called)


def _read_safetensors(path: str, called: str) -> Dict[str, Any]:
    try:
        from safetensors import SafetensorError
        from safetensors.torch import load_file
    except ImportError:
        raise Refusal(f"reading {called} needs safetensors", "Install it: pip install safetensors.") from None
    try:
        return dict(load_file(path))
    except SafetensorError:
        raise Refusal(f"{called} is damaged, or is not a safetensors file", AGAIN) from None


def _load(path: str, called: str) -> Any:
    if "weights_only" not in inspect.signature(torch.load).parameters:
        problem = f"PyTorch {torch.__version__} cannot read {called} without running the code that it may hold"
        raise Refusal(problem, "Use the current release of PyTorch on this machine.")
    damaged = Refusal(f"{called} is damaged, or was not written by torch.save", AGAIN)
    try:
        _check_archive(path, called)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return torch.load(path, map_location="cpu", weights_only=True)
    except (Refusal, MemoryError, FileNotFoundError, PermissionError):
        raise
    except (
        Exception
    ) as error:  # a damaged pickle raises many kinds. Its text advises an unsafe load, so it is not shown
        found = re.search(r"GLOBAL ([\w.]+)", str(error))
        if found is None:
            raise damaged from None
        problem = f"{called} holds a pickled {found.group(1)}, which is not read, since that could run code"
        raise Refusal(problem, SAVE) from None


def _check_archive(path: str, called: str) -> None:
    """torch.load ignores the checksums, and would take a changed byte for a weight. Its oldest format has none."""
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        if archive.testzip():
            raise zipfile.BadZipFile()
        if any(re.search(r"/(constants\.pkl|models/model\.json)$", name) for name in archive.namelist()):
            raise Refusal(f"{called} is a TorchScript or exported program, and not a state dictionary", SAVE)


def _state_in(saved: Any, called: str) -> Dict[str, Any]:
    """Return the state dictionary itself, or the one in a checkpoint that also has the optimizer's, for example."""
    entries = saved if isinstance(saved, Mapping) else {}
    inner = [key for key, value in entries.items() if _tensors_in(value) and not str(key).endswith("_extra_state")]
    if len(inner) > 1:
        hint = f"Save the one that you mean, as in torch.save(checkpoint[{inner[0]!r}], path)."
        raise Refusal(f"{called} holds several state dictionaries: {', '.join(map(repr, inner))}", hint)
    state = _tensors_in(entries[inner[0]] if inner else entries)
    if not state:
        raise Refusal(f"{called} holds no state dictionary", SAVE)
    return state


def _tensors_in(entries: Any) -> Dict[str, Any]:
    items = entries.items() if isinstance(entries, Mapping) else ()
    return {name: value.detach() for name, value in items if isinstance(name, str) and torch.is_tensor(value)}

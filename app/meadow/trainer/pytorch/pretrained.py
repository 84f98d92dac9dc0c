"""Decides what the user's code may fetch and read while it builds a model.

The server sends every weight, so only its first build needs pretrained ones. Elsewhere they are skipped.
"""

import importlib
import importlib.util
import os
import re
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Callable, Dict, Iterator, Optional
from unittest import mock

import torch
from torch import nn

from meadow.trainer.errors import Refusal

WEIGHT_FILES = (".bin", ".ckpt", ".npz", ".pt", ".pth", ".pth.tar", ".safetensors")
LIBRARIES = ("huggingface_hub", "safetensors.torch", "timm")
# Each function that fetches weights, by its module. timm moved its own in version 0.8.
FETCHING = (
    ("torch.hub", "load_state_dict_from_url"),
    ("timm.models._builder", "load_pretrained"),
    ("timm.models._builder", "load_custom_pretrained"),
    ("timm.models.helpers", "load_pretrained"),
)
READING = (("torch.serialization", "load"), ("safetensors.torch", "load_file"), ("safetensors.torch", "load_model"))


class NoWeights(Dict[str, Any]):
    """Stands for a file that was not read. Any key gives another, as `checkpoint["state_dict"]` needs."""

    def __missing__(self, key: str) -> "NoWeights":
        return NoWeights()

    def __delitem__(self, key: str) -> None:
        self.pop(key)

    def pop(self, key: str, *default: Any) -> Any:
        return super().pop(key, NoWeights())


@contextmanager
def while_importing() -> Iterator[None]:
    """Refuse to fetch weights at a file's top level, which every device runs too."""

    def refuse(*_: Any, **__: Any) -> None:
        raise Refusal("the model's file fetches pretrained weights when it is imported", "Do that in build_model.")

    with _replacing(*FETCHING[0], lambda _: refuse), reading_safely():
        yield


def reading_safely() -> Any:
    """Return a context in which `torch.load` unpickles no code, which is not `torch.hub`'s default."""

    def safely(load: Any) -> Any:
        def load_weights_only(file: Any, map_location: Any = None, *_: Any, **options: Any) -> Any:
            if int(torch.__version__.split(".")[0]) < 2:
                problem = f"the model's file calls torch.load, which is not safe in PyTorch {torch.__version__}"
                raise Refusal(problem, "Call it in build_model, where only the server reads the file.")
            return load(file, map_location or "cpu", **dict(options, weights_only=True))

        return load_weights_only

    return _replacing(*READING[0], safely)


@contextmanager
def without_fetching(folder: Optional[str]) -> Iterator[None]:
    """Skip downloading and loading weights in the code in `folder`. `weights=None` would change some models."""
    with ExitStack() as stack:
        if folder:
            _import_libraries_of(folder)
            for module, name in FETCHING + READING:
                stack.enter_context(_replacing(module, name, lambda _: lambda *_, **__: NoWeights()))
            stack.enter_context(_replacing("torch.hub", "download_url_to_file", _other_files(0, "url")))
            hub = "huggingface_hub.file_download"
            stack.enter_context(_replacing(hub, "hf_hub_download", _other_files(1, "filename")))
            loaded = nn.modules.module._IncompatibleKeys([], [])
            stack.enter_context(mock.patch.object(nn.Module, "load_state_dict", lambda *_, **__: loaded))
            stack.enter_context(_hugging_face_offline())
        yield


@contextmanager
def _hugging_face_offline() -> Iterator[None]:
    """Let any other way to Hugging Face, such as `from_pretrained`, find only what is on this machine."""

    def settings() -> Dict[str, Any]:  # read from the environment on import, which may happen within the block
        return getattr(sys.modules.get("huggingface_hub.constants"), "__dict__", {})

    variable = os.environ.get("HF_HUB_OFFLINE", "")
    before = settings().get("HF_HUB_OFFLINE", variable.upper() in ("1", "ON", "YES", "TRUE"))
    os.environ["HF_HUB_OFFLINE"], settings()["HF_HUB_OFFLINE"] = "1", True
    try:
        yield
    finally:
        os.environ["HF_HUB_OFFLINE"], settings()["HF_HUB_OFFLINE"] = variable, before


def _other_files(place: int, key: str) -> Callable[[Any], Any]:
    """Return a wrapper for a download function that skips weights. The file's name is at `place`, or under `key`."""

    def wrap(download: Any) -> Any:
        def download_other_files(*arguments: Any, **options: Any) -> Any:
            name = str(arguments[place] if len(arguments) > place else options.get(key)).split("?")[0]
            return name if name.endswith(WEIGHT_FILES) else download(*arguments, **options)

        return download_other_files

    return wrap


def _import_libraries_of(folder: str) -> None:
    """Import the libraries that the code names, since an import within build_model would escape the patches."""
    source = b"\n".join(file.read_bytes() for file in Path(folder).rglob("*.py"))
    for library in LIBRARIES:
        top = library.split(".")[0]
        if re.search(rb"(import|from)\s[^\n]*\b%s\b" % top.encode(), source) and importlib.util.find_spec(top):
            importlib.import_module(library)
    if "huggingface_hub" in sys.modules:  # it imports its parts on first use
        importlib.import_module("huggingface_hub.file_download")


@contextmanager
def _replacing(module: str, name: str, wrap: Callable[[Any], Any]) -> Iterator[None]:
    """Replace a function for the block, also in each module that has imported it by name."""

    def swap(old: Any, new: Any) -> None:
        for each in list(sys.modules.values()):
            names = getattr(each, "__dict__", {})
            for alias in (name, "load_url"):  # torch.utils.model_zoo's name for load_state_dict_from_url
                if names.get(alias) is old:
                    names[alias] = new

    original = getattr(sys.modules.get(module), "__dict__", {}).get(name)
    if original is None:
        yield
        return
    wrapped = wrap(original)

    def replacement(*arguments: Any, **options: Any) -> Any:
        return wrapped(*arguments, **options)

    swap(original, replacement)
    try:
        yield
    finally:
        swap(replacement, original)
        wrapped = original  # for code that has kept the function under another name

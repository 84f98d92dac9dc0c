"""Decides what the user's code may fetch and read while it builds a model.

The server sends every weight, so only its first build needs pretrained ones. Elsewhere they are skipped.
"""

import gc
import importlib
import importlib.util
import os
import re
import sys
import weakref
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Callable, Dict, Iterator, List, Optional
from unittest import mock

import torch
from torch import nn

from meadow.trainer.errors import Refusal
from meadow.trainer.pytorch.patching import Patch, replacing

WEIGHT_FILES = (".bin", ".ckpt", ".npz", ".pt", ".pth", ".pth.tar", ".safetensors")
LIBRARIES = ("huggingface_hub", "safetensors.torch", "timm")
# Each function that fetches weights, by its module. timm moved its own in version 0.8.
FETCHING = (
    ("torch.hub", "load_state_dict_from_url"),
    ("timm.models._builder", "load_pretrained"),
    ("timm.models._builder", "load_custom_pretrained"),
    ("timm.models.helpers", "load_pretrained"),
)
# Each function that downloads any file, with the position and the keyword of the file's name.
DOWNLOADING = (
    ("torch.hub", "download_url_to_file", 0, "url"),
    ("huggingface_hub.file_download", "hf_hub_download", 1, "filename"),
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
def refusing_to_fetch(when: str) -> Iterator[None]:
    """Refuse to fetch weights in code that every device runs too, such as a file's top level."""

    def refuse(*_: Any, **__: Any) -> None:
        hint = (
            "Do that in build_model, and keep them in the model, with requires_grad_(False) if they are not to train."
        )
        raise Refusal(f"the model's file fetches pretrained weights {when}", hint)

    with replacing(*_in_place_of_fetching(refuse, refuse), (*READING[0], _weights_only)):
        yield


def reading_safely() -> Any:
    """Return a context in which `torch.load` unpickles no code, which is not `torch.hub`'s default."""
    return replacing((*READING[0], _weights_only))


def _weights_only(load: Any) -> Any:
    def load_weights_only(file: Any, map_location: Any = None, *_: Any, **options: Any) -> Any:
        if int(torch.__version__.split(".")[0]) < 2:
            problem = f"the model's file calls torch.load, which is not safe in PyTorch {torch.__version__}"
            raise Refusal(problem, "Call it in build_model, where only the server reads the file.")
        return load(file, map_location or "cpu", **dict(options, weights_only=True))

    return load_weights_only


@contextmanager
def without_fetching(folder: Optional[str]) -> Iterator[List[Any]]:
    """Skip downloading and loading weights in the code in `folder`. `weights=None` would change some models.

    Yield a list that gets a weak reference to each parameter whose loading was skipped.
    """
    skipped: List[Any] = []

    def skip(first: Any = None, *_: Any, **__: Any) -> NoWeights:
        skipped.extend(map(weakref.ref, first.parameters()) if isinstance(first, nn.Module) else ())
        return NoWeights()

    def skip_state(module: Any, *_: Any, **__: Any) -> Any:
        skip(module)
        return nn.modules.module._IncompatibleKeys([], [])

    with ExitStack() as stack:
        if folder:
            import_libraries_of(folder)
            unread: List[Patch] = [(module, name, lambda _: skip) for module, name in READING]
            stack.enter_context(replacing(*_in_place_of_fetching(skip, str), *unread))
            stack.enter_context(mock.patch.object(nn.Module, "load_state_dict", skip_state))
            stack.enter_context(_hugging_face_offline())
        yield skipped


def require_within(module: Any, skipped: List[Any]) -> None:
    """Raise Refusal if a `skipped` parameter lives on outside the module, where the server's values never reach it."""
    own = set(map(id, module.parameters()))
    outside = [each for each in skipped if each() is not None and id(each()) not in own]
    if outside:
        gc.collect()
    if any(each() is not None for each in outside):
        hint = "Make that module an attribute of the model, with requires_grad_(False) if it is not to train."
        raise Refusal(
            "build_model loads weights into a module that is no part of the model, so no device gets them", hint
        )


def _in_place_of_fetching(fetch: Callable[..., Any], download: Callable[[str], Any]) -> List[Patch]:
    """Return patches that call `fetch` for the libraries' loaders, and `download` with the name of a weights file."""
    loaders: List[Patch] = [(module, name, lambda _: fetch) for module, name in FETCHING]
    return loaders + [(module, name, _other_files(place, key, download)) for module, name, place, key in DOWNLOADING]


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


def _other_files(place: int, key: str, instead: Callable[[str], Any]) -> Callable[[Any], Any]:
    """Return a wrapper for a download function that skips weights. The file's name is at `place`, or under `key`."""

    def wrap(download: Any) -> Any:
        def download_other_files(*arguments: Any, **options: Any) -> Any:
            name = str(arguments[place] if len(arguments) > place else options.get(key)).split("?")[0]
            return instead(name) if name.endswith(WEIGHT_FILES) else download(*arguments, **options)

        return download_other_files

    return wrap


def import_libraries_of(folder: str) -> None:
    """Import the libraries that the code names, since its own import would escape the patches."""
    source = b"\n".join(file.read_bytes() for file in Path(folder).rglob("*.py"))
    for library in LIBRARIES:
        top = library.split(".")[0]
        if re.search(rb"(import|from)\s[^\n]*\b%s\b" % top.encode(), source) and importlib.util.find_spec(top):
            importlib.import_module(library)
    if "huggingface_hub" in sys.modules:  # it imports its parts on first use
        importlib.import_module("huggingface_hub.file_download")

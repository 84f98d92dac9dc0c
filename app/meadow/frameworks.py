"""The frameworks that a run can train with. Nothing here imports one."""

import os
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any, Literal, NamedTuple

from meadow.errors import InputError

FrameworkName = Literal["tensorflow", "pytorch"]
TENSORFLOW: FrameworkName = "tensorflow"
PYTORCH: FrameworkName = "pytorch"


class Framework(NamedTuple):
    title: str
    module: str
    extra: str  # Meadow's extra that installs it
    model_file: str  # what a run ends with
    device_format: str  # of the model that a device runs without the framework
    runtime: str  # which runs that format
    threads_variable: str  # limits the threads within one operation


FRAMEWORKS: dict[str, Framework] = {
    TENSORFLOW: Framework(
        "TensorFlow", "tensorflow", "local", "model.keras", "litert", "LiteRT", "TF_NUM_INTRAOP_THREADS"
    ),
    PYTORCH: Framework("PyTorch", "torch", "pytorch", "model.pt", "onnx", "ONNX Runtime", "OMP_NUM_THREADS"),
}


def how_to_install(extra: str) -> str:
    return (
        f"Install Meadow's [{extra}] extra: add it to what you installed from, as in pip install '.[{extra}]' in a "
        f"checkout or pip install 'meadow_fleet-VERSION-py3-none-any.whl[{extra}]'."
    )


def instead_of(missing: str) -> str:
    """Return a hint's ending that names the other framework, if that one is installed."""
    others = [name for name in FRAMEWORKS if name != missing and is_installed(name)]
    return "".join(
        f" Or, to train with {FRAMEWORKS[name].title}, put `framework: {name}` in fleet.yaml." for name in others
    )


def as_argument(name: str) -> dict[str, str]:
    """Return the argument that names the framework, or none for TensorFlow, since Meadow 0.2 accepts none."""
    return {} if name == TENSORFLOW else {"framework": name}


def version_in(figures: Mapping[str, Any]) -> dict[str, str]:
    """Return the framework's version by its name, from a trainer's figures."""
    return {name: str(figures[name]) for name in FRAMEWORKS if figures.get(name)}


def is_installed(name: str) -> bool:
    """Whether the trainer's Python has the framework. An image whose trainer has its own Python names its framework."""
    if "MEADOW_TRAINER_PYTHON" in os.environ:
        return os.environ.get("MEADOW_FRAMEWORK", name) == name
    return find_spec(FRAMEWORKS[name].module) is not None


def require_installed(name: str, who: str = "this command") -> None:
    """Raise InputError, with the fix for an image or for a pip installation, unless the framework is there."""
    if is_installed(name):
        return
    framework = FRAMEWORKS[name]
    if image := FRAMEWORKS.get(os.environ.get("MEADOW_FRAMEWORK", "")):
        hint = f"With `framework: {name}` in fleet.yaml, run fleet deploy."
        raise InputError(f"{who} needs {framework.title}, and the image has {image.title}", hint)
    raise InputError(f"{who} needs {framework.title}", how_to_install(framework.extra) + instead_of(name))

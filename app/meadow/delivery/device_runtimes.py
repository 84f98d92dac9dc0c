"""Which framework's exports a device can run. An image has LiteRT for TensorFlow, or ONNX Runtime for PyTorch."""

import os
from collections.abc import Iterable
from importlib.util import find_spec

from meadow.errors import MeadowError
from meadow.frameworks import FRAMEWORKS, PYTORCH, TENSORFLOW, is_installed

OTHER_FRAMEWORK = "other_framework"
IMAGE_VARIABLE = "MEADOW_FRAMEWORK"


def framework_of_image(environment: Iterable[str]) -> str:
    """Return the framework of a container, given its variables as Docker lists them."""
    return PYTORCH if f"{IMAGE_VARIABLE}={PYTORCH}" in environment else TENSORFLOW


def frameworks_served_here() -> list[str]:
    """Return the frameworks whose exports this node can run. Without an image, it may have both runtimes."""
    if (image := os.environ.get(IMAGE_VARIABLE)) in FRAMEWORKS:
        return [image]
    found = {TENSORFLOW: is_installed(TENSORFLOW) or find_spec("ai_edge_litert"), PYTORCH: find_spec("onnxruntime")}
    return [name for name in found if found[name]]


def lacks_runtime(framework: str) -> MeadowError:
    """Return the error of a device that cannot run the exports of `framework`."""
    title, runtime = FRAMEWORKS[framework].title, FRAMEWORKS[framework].runtime
    problem = f"the model is for {title}, and its image is not: it has no {runtime}"
    hint = f"With `framework: {framework}` in fleet.yaml, run fleet deploy. Without Docker, install {runtime}."
    return MeadowError(problem, hint, OTHER_FRAMEWORK)

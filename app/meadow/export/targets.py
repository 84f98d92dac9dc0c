"""The export formats and quantizations that each framework has."""

from importlib.util import find_spec

from meadow.errors import InputError
from meadow.export.parity import TOLERANCES
from meadow.frameworks import FRAMEWORKS, PYTORCH, TENSORFLOW

FILES = {"keras": "model.keras", "savedmodel": "saved_model", "litert": "model.tflite", "onnx": "model.onnx"}
DEFAULT_FORMATS: dict[str, str] = {TENSORFLOW: "keras", PYTORCH: "onnx"}
ONNX_PACKAGES = ("onnx", "onnxruntime", "tf2onnx")


def check_target(format: str, quantize: str | None, framework: str = TENSORFLOW) -> None:
    if framework == PYTORCH and format != "onnx":
        hint = "Use --format onnx, or leave --format out. For PyTorch itself, the run's model.pt has the weights."
        raise InputError(f"a PyTorch run exports as onnx, not as {format!r}", hint)
    if format not in FILES:
        raise InputError(f"{format!r} is not a format", f"Choose one of {', '.join(FILES)}.")
    if quantize not in TOLERANCES:
        raise InputError(f"a model cannot be quantized to {quantize!r}", "Choose float16 or int8.")
    if framework == TENSORFLOW and quantize and format != "litert":
        raise InputError(f"only litert can be quantized, not {format}", "Use --format litert, or leave --quantize out.")
    require_framework(framework, *(ONNX_PACKAGES if framework == TENSORFLOW and format == "onnx" else ()))


def require_framework(framework: str, *others: str) -> None:
    """Raise InputError unless this Python has what the framework's worker needs, and the `others`."""
    modules = ("torch", "onnx", "onnxruntime") if framework == PYTORCH else ("tensorflow",)
    require_packages(*modules, *others, extra=FRAMEWORKS[framework].extra)


def require_packages(*modules: str, extra: str = "local") -> None:
    if missing := [module for module in modules if find_spec(module) is None]:
        hint = f"Install Meadow's [{extra}] extra, as in pip install '.[{extra}]' in a checkout."
        raise InputError(f"this needs {' and '.join(missing)}", hint)

"""The export formats and quantizations, and how close to Keras's outputs each must come."""

from importlib.util import find_spec

from meadow.errors import InputError
from meadow.export.parity import TOLERANCES

FILES = {"keras": "model.keras", "savedmodel": "saved_model", "litert": "model.tflite", "onnx": "model.onnx"}
ONNX_PACKAGES = ("onnx", "onnxruntime", "tf2onnx")


def check_target(format: str, quantize: str | None) -> None:
    if format not in FILES:
        raise InputError(f"{format!r} is not a format", f"Choose one of {', '.join(FILES)}.")
    if quantize not in TOLERANCES:
        raise InputError(f"a model cannot be quantized to {quantize!r}", "Choose float16 or int8.")
    if quantize and format != "litert":
        raise InputError(f"only litert can be quantized, not {format}", "Use --format litert, or leave --quantize out.")
    require_packages("tensorflow", *(ONNX_PACKAGES if format == "onnx" else ()))


def require_packages(*modules: str) -> None:
    if missing := [module for module in modules if find_spec(module) is None]:
        hint = "Install Meadow's [local] extra, as in pip install '.[local]' in a checkout."
        raise InputError(f"this needs {' and '.join(missing)}", hint)

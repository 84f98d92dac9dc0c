"""Converts a PyTorch model to ONNX, in the first way whose result matches the model at other sizes of batch.

A device does this for its personal model, so this module and all that it imports work on Python 3.6.
"""

import traceback
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Dict, List, NamedTuple, Optional, Tuple

import numpy as np

from meadow.export.checked_export import Converted, write_and_compare
from meadow.export.parity import TOLERANCES
from meadow.export.pytorch.quantization import quantized
from meadow.export.pytorch.source_model import SourceModel
from meadow.export.pytorch.traceability import require_traceable
from meadow.export.pytorch.tracing import TRACED_BATCH, Method, first_of, methods, to_onnx
from meadow.export.pytorch.unsupported_module import reason_of, refusal
from meadow.export.runtimes import Model, OnnxModel, share_used, worst_difference
from meadow.export.tolerances import allowed_differences
from meadow.trainer.errors import Refusal

LARGEST_FILE = 2**31  # bytes, which is protobuf's limit


class Conversion(NamedTuple):
    content: bytes
    method: Method
    excess: float  # the worst difference that was seen, as a share of what is allowed


class Unchecked(Model):
    """Stands for a file that this Python has no ONNX Runtime to run. check.py then compares it with its sample."""

    runtime = ""

    def __init__(self, subject: SourceModel) -> None:
        self.shapes, self._subject = [each["shape"] for each in subject.graph.inputs], subject

    def predict_all(self, arrays: List[Any]) -> List[Any]:
        return self._subject.predict_all(arrays)


def convert_and_compare(
    subject: SourceModel, manifest: Dict[str, Any], folder: Path, real: Optional[List[Any]], tolerance: float
) -> Tuple[Converted, Method]:
    """Fill `folder` with the export that `manifest` describes. The caller judges the comparison."""
    used: List[Method] = []
    subject.needs_single_examples |= bool(manifest.get("one_at_a_time"))  # as the server found, on a device

    def write(path: Path, examples: List[Any]) -> Model:
        made = convert(subject, examples, TOLERANCES[None] if manifest["quantize"] else tolerance)
        used.append(made.method)
        path.write_bytes(quantized(made.content, manifest["quantize"], subject.model))
        return OnnxModel(path, subject.graph.inputs) if find_spec("onnxruntime") else Unchecked(subject)

    return write_and_compare(subject, manifest, folder, real, tolerance, write), used[0]


def convert(subject: SourceModel, examples: List[Any], tolerance: float = TOLERANCES[None]) -> Conversion:
    """Return the first conversion within the tolerance, or else the closest. Raise Refusal if none runs."""
    if sum(each.numel() * each.element_size() for each in subject.model.parameters()) >= LARGEST_FILE:
        raise Refusal("the model's weights take over 2 GB, which one ONNX file cannot hold", "Use a smaller model.")
    some = first_of(examples, TRACED_BATCH + 1)
    expected = subject.predict_all(some)
    require_traceable(subject, subject.graph.scaled(first_of(examples, TRACED_BATCH)))
    made: List[Conversion] = []
    errors: List[str] = []
    for method in methods(subject.needs_single_examples):
        try:
            content = to_onnx(subject.network, subject.graph, examples, method)
            made.append(Conversion(content, method, _excess(subject, content, some, expected, tolerance)))
        except (OSError, MemoryError):
            raise
        except Exception as error:  # each exporter, and ONNX Runtime, has its own kinds
            traceback.print_exc()
            errors.append(reason_of(error))
        if made and made[-1].excess <= 1:
            break
    if not made:
        raise refusal(subject, subject.graph.scaled(first_of(examples, TRACED_BATCH)), errors[0])
    best = min(made, key=lambda each: each.excess)
    if best.method.is_single:
        subject.needs_single_examples, subject.at_once = True, 1
    return best


def excess_of(subject: SourceModel, found: List[Any], expected: List[Any], tolerance: float) -> float:
    """Return the worst difference as a share of what is allowed. Above 1, it is too large."""
    outputs = zip(found, expected, allowed_differences(subject, expected, tolerance))
    return max(share_used(*worst_difference(*output)) for output in outputs)


def _excess(subject: SourceModel, content: bytes, some: List[Any], expected: List[Any], tolerance: float) -> float:
    """Run the file on one example at a time and on a batch, neither of the size that was traced."""
    if not find_spec("onnxruntime"):
        return 0.0
    model, worst = OnnxModel(content, subject.graph.inputs), 0.0
    for size in {1, min(model.at_once, subject.at_once)}:
        model.at_once = size
        found = model.predict_all(some)
        if list(map(np.shape, found)) != list(map(np.shape, expected)):
            raise ValueError("its outputs have other shapes in ONNX")
        worst = max(worst, excess_of(subject, found, expected, tolerance))
    return worst

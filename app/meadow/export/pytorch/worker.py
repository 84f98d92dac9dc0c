"""The Exporter's child process for PyTorch: a trainer that can also convert models to ONNX, and run them."""

import json
import sys
import traceback
from pathlib import Path
from typing import Any, Dict, List, Optional, Tuple

from meadow.export.checked_export import MADE_UP, Converted
from meadow.export.manifest import describe_export
from meadow.export.parity import TOLERANCES
from meadow.export.pytorch.conversion import convert, convert_and_compare, excess_of
from meadow.export.pytorch.layer_parity import compare_layers
from meadow.export.pytorch.prediction import Prediction
from meadow.export.pytorch.quantization import SMALLEST, has_quantized_weights
from meadow.export.pytorch.source_model import SourceModel
from meadow.export.pytorch.tracing import Method
from meadow.export.result import describe_result, worst_examples
from meadow.export.runtimes import OnnxModel
from meadow.export.synthetic_inputs import synthetic_inputs
from meadow.trainer.backend import load_backend
from meadow.trainer.errors import Refusal
from meadow.trainer.npz import pack_arrays, read_arrays
from meadow.trainer.packed_targets import has_varying_targets
from meadow.trainer.parent_watch import end_with_children
from meadow.trainer.pytorch.start_weights import load_start
from meadow.trainer.service import Service, serve
from meadow.trainer.wire import Packet

FIXED_BATCH = "The file takes one example in each call, since the model's code loops over its batch, or fixes its size."
TOO_SMALL = f"Nothing was quantized, since no layer has {SMALLEST:,} weights or more."
NO_LAYERS = "The layers were not compared, since the model does not convert with their outputs exposed."


def main() -> None:
    serve(int(sys.argv[1]), json.loads(sys.argv[2]), ExportService)
    end_with_children()  # the parent has closed the socket


class ExportService(Service):
    def __init__(self, gpu_options: Dict[str, Any]) -> None:
        super().__init__(gpu_options, load_backend("pytorch"))
        self._prediction: Optional[Tuple[object, Prediction]] = None  # with the arguments that it was made for

    def do_onnx(self, definition: Dict[str, Any], weights: bytes) -> Packet:
        """Return the model for a board that only evaluates. It takes scaled inputs, and gives the model's outputs."""
        if has_varying_targets(definition["schema"]):
            problem = "only the model's own code can score targets that vary, and a board that only evaluates runs none"
            raise Refusal(problem, "Give that device role: train.")
        subject = self._source_model(definition, weights)
        examples = subject.graph.scaled(synthetic_inputs(subject, MADE_UP))
        subject.graph = subject.graph._replace(scale=None)
        content, expected = convert(subject, examples).content, subject.predict_all(examples)
        model = OnnxModel(content)
        model.at_once = min(model.at_once, subject.at_once)
        if excess_of(subject, model.predict_all(examples), expected, TOLERANCES[None]) > 1:
            raise Refusal(f"on {model.runtime} the model differs from PyTorch", "fleet export shows where.", "parity")
        return Packet({}, {"model": content})

    def do_light_model(self, definition: Dict[str, Any], weights: bytes) -> Packet:
        from meadow.export.pytorch.light.build import make_light_model  # only a server can import it

        return make_light_model(self._warm(definition, weights))

    def do_export(
        self,
        definition: Dict[str, Any],
        about: Dict[str, Any],
        folder: str,
        examples: Optional[str],
        tolerance: float,
        layers: bool,
        weights: bytes = b"",
    ) -> Packet:
        real = read_arrays(examples) if examples else None
        subject = self._source_model(definition, weights, about.get("threshold"))
        manifest = {**about, "framework": "pytorch", **describe_export(subject, "onnx")}
        manifest["outputs"] = subject.meanings or manifest["outputs"]
        made, method = convert_and_compare(subject, manifest, Path(folder), real, tolerance)
        difference = made.comparison["difference"]
        wants_layers = layers or difference is None or difference > made.comparison["tolerance"]
        by_layer = _layers(subject, made, method, tolerance) if wants_layers else []
        result = describe_result(subject, made, Path(folder), bool(real), by_layer, [])
        result["notes"] = [FIXED_BATCH] if method.is_single else result["notes"]
        result["notes"] += [NO_LAYERS] * (wants_layers and not by_layer)
        if about["quantize"] and not has_quantized_weights(Path(folder, manifest["file"]).read_bytes()):
            result["notes"].append(TOO_SMALL)
        return Packet(result, {})

    do_export_saved = do_export

    def do_predict(
        self, definition: Dict[str, Any], inputs: str, weights: bytes = b"", threshold: Optional[float] = None
    ) -> Packet:
        arrays, key = read_arrays(inputs), (definition, weights, threshold)
        if self._prediction is None or self._prediction[0] != key or (self._held or b"") != weights:
            self._prediction = key, Prediction(self._source_model(definition, weights, threshold), arrays)
        prediction = self._prediction[1]
        outputs = pack_arrays(prediction.predict_all(arrays))
        return Packet({"notes": prediction.notes, "outputs": prediction.subject.meanings}, {"npz": outputs})

    def _source_model(
        self, definition: Dict[str, Any], weights: bytes, threshold: Optional[float] = None
    ) -> SourceModel:
        """Return the model with `weights`. If the definition names a model.pt, they are personal ones, or empty."""
        if "saved" not in definition:
            return SourceModel(self._warm(definition, weights), threshold)
        learner: Any = self._backend.build_learner(definition, ())
        load_start(learner, definition["saved"])
        if weights:
            learner.weights.set_flat(weights)
        self._learner, self._held = learner, weights
        return SourceModel(learner, threshold)


def _layers(subject: SourceModel, made: Converted, method: Method, tolerance: float) -> List[Dict[str, Any]]:
    try:
        return compare_layers(subject, method, made.manifest["quantize"], worst_examples(made), tolerance)
    except (OSError, MemoryError):
        raise
    except Exception:  # each exporter has its own kinds
        traceback.print_exc()
        return []

"""Writes a graph in a format, and opens the result in that format's runtime."""

from pathlib import Path
from typing import Any, Dict, List, NamedTuple, Optional

import tensorflow as tf

from meadow.export.runtimes import LiteModel, Model, OnnxModel, SavedModel
from meadow.export.source_model import Graph
from meadow.export.to_litert import to_litert

ONNX_OPSET = 17


class Converter(NamedTuple):
    format: str  # any but keras, which saves layers and not a graph
    quantize: Optional[str] = None

    def convert(self, graph: Graph, path: Path, examples: List[Any]) -> Model:
        """Write the graph to `path` and open it. int8 is calibrated on `examples`. Any converter's error passes on."""
        model: Model
        if self.format == "litert":
            content = to_litert(graph, self.quantize, examples)
            path.write_bytes(content)
            model = LiteModel(content)
        elif self.format == "onnx":
            _to_onnx(graph, path)
            model = OnnxModel(path, graph.inputs)
        else:
            _to_saved_model(graph, path)
            model = SavedModel(path, graph.inputs)
        model.outputs([each[:1] for each in examples])  # some missing operations show only when the model runs
        return model


def _to_onnx(graph: Graph, path: Path) -> None:
    import tf2onnx  # imported here, since the server's image lacks it

    # Freeze first, or the tensors that a layer keeps beside its weights would become inputs.
    frozen, signature = graph.frozen(batch=None), graph.traced(batch=None).input_signature
    traced = tf.function(lambda *tensors: frozen(*tensors), input_signature=signature, autograph=False)
    tf2onnx.convert.from_function(traced, signature, opset=ONNX_OPSET, output_path=str(path))


def _to_saved_model(graph: Graph, path: Path) -> None:
    frozen, module = graph.frozen(batch=None), tf.Module()

    def serve(*tensors: Any) -> Dict[str, Any]:
        return {f"output_{place}": output for place, output in enumerate(frozen(*tensors))}

    module.serve = tf.function(serve, input_signature=graph.traced(None).input_signature, autograph=False)
    tf.saved_model.save(module, str(path), signatures={"serving_default": module.serve})

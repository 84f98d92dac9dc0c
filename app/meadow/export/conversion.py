"""Converts a Keras model, and names the layer at fault if that fails.

A device does this for its personal model, so this module and all that it imports work on Python 3.6.
"""

import traceback
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Callable, Dict, Iterator, List, Optional

import tensorflow as tf

from meadow.export.calls import record_calls
from meadow.export.checked_export import Converted, write_and_compare
from meadow.export.converters import Converter
from meadow.export.runtimes import Model
from meadow.export.source_model import Graph, SourceModel
from meadow.export.to_litert import unrolled
from meadow.export.tolerances import has_own_scales
from meadow.export.unsupported_layer import refusal


def convert(subject: SourceModel, converter: Converter, path: Path, examples: List[Any]) -> Model:
    with converting(subject, converter, examples):
        is_apart = converter.quantize and has_own_scales(subject.schema)
        return converter.convert(_with_units_apart(subject, examples) if is_apart else subject.graph, path, examples)


def convert_and_compare(
    subject: SourceModel,
    manifest: Dict[str, Any],
    folder: Path,
    real: Optional[List[Any]],
    tolerance: float,
    write: Callable[[SourceModel, Converter, Path, List[Any]], Model] = convert,
) -> Converted:
    """Fill `folder` with the export that `manifest` describes. The caller judges the comparison."""
    converter = Converter(manifest["model_format"], manifest["quantize"])
    return write_and_compare(subject, manifest, folder, real, tolerance, partial(write, subject, converter))


@contextmanager
def converting(subject: SourceModel, converter: Converter, examples: List[Any]) -> Iterator[None]:
    """Turn a converter's failure into a refusal that names the layer."""
    with unrolled(subject.model) if converter.quantize == "int8" else ExitStack():
        try:
            yield
        except (OSError, MemoryError):
            raise
        except Exception as error:  # each converter has its own kinds
            traceback.print_exc()
            raise refusal(subject, converter, examples, error) from None


def _with_units_apart(subject: SourceModel, examples: List[Any]) -> Graph:
    """Return the graph with each output's last Rescaling as its `units`, which stay in float32.

    int8 cannot hold a pressure of 100,000 ± 10, nor a small quantity in one tensor with a large one.
    """
    units: Dict[int, Any] = {}

    def before_rescaling(tensors: List[Any]) -> List[Any]:
        outputs: List[Any] = []
        for call in record_calls(subject.model, lambda: outputs.extend(subject.own_outputs(tensors))):
            for place, output in enumerate(outputs):
                if output is call.output and type(call.layer) is tf.keras.layers.Rescaling:
                    outputs[place], units[place] = call.tensors[0], (call.layer.scale, call.layer.offset)
        return outputs

    before_rescaling(subject.graph.scaled([each[:1] for each in examples]))
    return subject.graph._replace(function=before_rescaling, units=dict(units))

"""Finds the layer that a format cannot express, by converting each one alone."""

import re
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, List, Optional

import numpy as np
import tensorflow as tf

from meadow.export.calls import Call, record_calls
from meadow.export.converters import Converter
from meadow.export.source_model import Graph, SourceModel
from meadow.trainer.errors import Refusal, summary

# How LiteRT's converter and ONNX Runtime name an operation that they lack.
LACKING = re.compile(r"'tf\.(\w+)' op is neither|No Op registered for (\w+)|implementation for (\w+)")


def refusal(subject: SourceModel, converter: Converter, examples: List[Any], error: Exception) -> Refusal:
    """Return a Refusal that names the layer at fault, if one is. `error` is what converting the whole model raised."""
    name = " in ".join(filter(None, [converter.format, converter.quantize]))
    first = subject.graph.scaled([each[:1] for each in examples])
    for call in record_calls(subject.model, lambda: subject.call(first)):
        own = _failure_alone(call, converter)
        if own:
            layer = f"{call.layer.name!r} ({type(call.layer).__name__})"
            hint = "Replace that layer, or choose another format."
            return Refusal(f"{name} cannot express the layer {layer}: {_reason(own)}", hint)
    problem = f"{name} cannot express what the model {subject.model.name!r} does between its layers: {_reason(error)}"
    return Refusal(problem, "Change that step, or choose another format.")


def _failure_alone(call: Call, converter: Converter) -> Optional[Exception]:
    originals = call.tensors

    def run(tensors: List[Any]) -> List[Any]:
        fed = {id(old): tf.cast(new[0], old.dtype) for old, new in zip(originals, tensors)}
        arguments, options = tf.nest.map_structure(lambda each: fed.get(id(each), each), (call.arguments, call.options))
        return [tf.nest.flatten(call.layer(*arguments, **options))[0]]

    if not originals or any(each.dtype in (tf.string, tf.resource, tf.variant) for each in originals):
        return None
    # Each tensor gets a batch axis of its own, since a layer's input need not have one.
    examples = [np.asarray(tf.cast(each, tf.float32))[None] for each in originals]
    inputs = [{"name": f"input_{place}", "shape": list(each.shape[1:])} for place, each in enumerate(examples)]
    with TemporaryDirectory(prefix="meadow-layer-") as scratch:
        try:
            converter.convert(Graph(run, inputs), Path(scratch, "layer"), examples)
        except OSError:
            raise
        except Exception as error:  # each converter has its own kinds
            return error
    return None


def _reason(error: Exception) -> str:
    lacking = sorted({"".join(groups) for groups in LACKING.findall(str(error))})
    return f"it has no operation {' or '.join(lacking)}" if lacking else summary(error)[-300:]

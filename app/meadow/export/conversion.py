"""Converts a model, compares the result with Keras, and writes the sample and meadow.json beside it.

A device does this for its personal model, so this module and all that it imports work on Python 3.6.
"""

import json
import traceback
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Callable, Dict, Iterator, List, NamedTuple, Optional

import numpy as np
import tensorflow as tf

from meadow.export.calls import record_calls
from meadow.export.converters import Converter
from meadow.export.runtimes import MANIFEST, SAMPLE, Model, sample_key
from meadow.export.source_model import Graph, SourceModel
from meadow.export.synthetic_inputs import synthetic_inputs
from meadow.export.to_litert import unrolled
from meadow.export.tolerances import allowed_differences, by_difference, compare_parts, has_own_scales
from meadow.export.unsupported_layer import refusal
from meadow.trainer.errors import Refusal

MADE_UP = 32  # synthetic examples, used where there are no real ones
IN_THE_SAMPLE = 4  # examples stored with the export, for check.py


class Converted(NamedTuple):
    model: Model
    manifest: Dict[str, Any]
    examples: List[Any]  # an array for each input
    found: List[Any]  # the export's outputs for those examples
    expected: List[Any]  # Keras's
    allowed: List[Any]
    comparison: Dict[str, Any]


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
    synthetic = synthetic_inputs(subject, MADE_UP)
    examples = subject.shaped(real) if real else synthetic
    expected = subject.predict_all(examples)
    if any(np.isnan(each).any() for each in expected):
        raise Refusal("the model's predictions are not numbers", "Export an earlier --round.", code="diverged")
    manifest = dict(manifest, one_at_a_time=True) if subject.at_once == 1 else manifest
    _write_manifest(folder, manifest)
    converter = Converter(manifest["model_format"], manifest["quantize"])
    model = write(subject, converter, folder / manifest["file"], examples)
    model.at_once = min(model.at_once, subject.at_once)

    found, allowed = model.predict_all(examples), allowed_differences(subject, expected, tolerance)
    manifest = dict(
        manifest,
        outputs=_describe_outputs(subject, expected, manifest.get("outputs") or [{}] * len(expected)),
        output_shape=list(expected[0].shape[1:]),
        tolerance=_write_sample(subject, model, synthetic, folder / SAMPLE, tolerance),
    )
    _write_manifest(folder, manifest)
    comparison = compare_parts(subject, found, expected, allowed)
    return Converted(model, manifest, examples, found, expected, allowed, comparison)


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


def _describe_outputs(subject: SourceModel, outputs: List[Any], meanings: List[Any]) -> List[Dict[str, Any]]:
    names = subject.graph.output_names or ["output"]
    return [
        {"name": name, **meaning, "place": place, "shape": list(output.shape[1:])}
        for place, (name, output, meaning) in enumerate(zip(names, outputs, meanings))
    ]


def _write_manifest(folder: Path, manifest: Dict[str, Any]) -> None:
    (folder / MANIFEST).write_bytes(json.dumps(manifest, indent=2, allow_nan=False).encode() + b"\n")


def _write_sample(subject: SourceModel, model: Model, inputs: List[Any], path: Path, tolerance: float) -> float:
    """Write the sample that check.py runs, and return the largest difference that it allows in the first output.

    Synthetic inputs can lie outside the ranges that int8 was calibrated for. So the sample keeps those that the export
    handles best, and the tolerance is at least twice the difference that they show here.
    """
    found, expected = model.predict_all(inputs), subject.predict_all(inputs)
    order = by_difference(found, expected, allowed_differences(subject, expected, tolerance))
    kept = order[:IN_THE_SAMPLE]
    if subject.graph.threshold is not None:  # some of each verdict, so that the check covers the threshold
        kept = np.concatenate([order[expected[1][order, 0] == verdict][:IN_THE_SAMPLE] for verdict in (0, 1)])
    found, expected = [each[kept] for each in found], [each[kept] for each in expected]
    arrays: Dict[str, Any] = {
        f"input_{place}": each[kept].reshape(-1, *shape)
        for place, (each, shape) in enumerate(zip(inputs, model.shapes))
    }
    allowed = allowed_differences(subject, expected, tolerance)
    for place, (theirs, ours) in enumerate(zip(found, expected)):
        if theirs.shape == ours.shape:
            seen = np.abs(theirs.astype(float) - ours)
            allowed[place] = np.maximum(allowed[place], 2 * np.where(np.isfinite(seen), seen, 0))
        arrays[sample_key("output", place)] = ours
        if has_own_scales(subject.schema):
            arrays[sample_key("allowed", place)] = allowed[place]
    np.savez_compressed(str(path), **arrays)
    return float(allowed[0][np.isfinite(allowed[0])].max(initial=0))

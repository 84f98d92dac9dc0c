"""Has a model written, compares the result with its framework, and writes the sample and meadow.json beside it.

A device does this for its personal model, so this module and all that it imports work on Python 3.6.
"""

import json
from pathlib import Path
from typing import Any, Callable, Dict, List, NamedTuple, Optional

import numpy as np

from meadow.export.base_source import BaseSource
from meadow.export.runtimes import MANIFEST, SAMPLE, Model, sample_key
from meadow.export.synthetic_inputs import synthetic_inputs
from meadow.export.tolerances import allowed_differences, by_difference, compare_parts, has_own_scales
from meadow.trainer.errors import Refusal

MADE_UP = 32  # synthetic examples, used where there are no real ones
IN_THE_SAMPLE = 4  # examples stored with the export, for check.py


class Converted(NamedTuple):
    model: Model
    manifest: Dict[str, Any]
    examples: List[Any]  # an array for each input
    found: List[Any]  # the export's outputs for those examples
    expected: List[Any]  # the framework's
    allowed: List[Any]
    comparison: Dict[str, Any]


def write_and_compare(
    subject: BaseSource,
    manifest: Dict[str, Any],
    folder: Path,
    real: Optional[List[Any]],
    tolerance: float,
    write: Callable[[Path, List[Any]], Model],
) -> Converted:
    """Fill `folder` with the export that `manifest` describes. The caller judges the comparison.

    `write` takes the model's path and the examples, and returns the model that it wrote, opened in its runtime.
    """
    synthetic = synthetic_inputs(subject, MADE_UP)
    examples = subject.shaped(real) if real else synthetic
    expected = subject.predict_all(examples)
    if any(np.isnan(each).any() for each in expected):
        raise Refusal("the model's predictions are not numbers", "Export an earlier --round.", code="diverged")
    _write_manifest(folder, manifest)
    model = write(folder / manifest["file"], examples)
    manifest = dict(manifest, one_at_a_time=True) if subject.at_once == 1 else manifest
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


def _describe_outputs(subject: BaseSource, outputs: List[Any], meanings: List[Any]) -> List[Dict[str, Any]]:
    names = subject.graph.output_names or ["output"]
    return [
        {"name": name, **meaning, "place": place, "shape": list(output.shape[1:])}
        for place, (name, output, meaning) in enumerate(zip(names, outputs, meanings))
    ]


def _write_manifest(folder: Path, manifest: Dict[str, Any]) -> None:
    (folder / MANIFEST).write_bytes(json.dumps(manifest, indent=2, allow_nan=False).encode() + b"\n")


def _write_sample(subject: BaseSource, model: Model, inputs: List[Any], path: Path, tolerance: float) -> float:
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
        if has_own_scales(subject.schema) or len(expected) > 1:
            arrays[sample_key("allowed", place)] = allowed[place]
    np.savez_compressed(str(path), **arrays)
    return float(allowed[0][np.isfinite(allowed[0])].max(initial=0))

"""Fills an export's folder: converts the model, runs it in its own runtime, and compares it with Keras."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from meadow.data.arrays import Array
from meadow.export.converters import Converter
from meadow.export.layer_parity import compare_layers, tap_converted, tap_keras
from meadow.export.manifest import describe_export
from meadow.export.parity import agreement, compare, latency_ms
from meadow.export.runtimes import MANIFEST, SAMPLE, KerasModel, Model, largest_difference, open_model
from meadow.export.source_model import SourceModel
from meadow.export.synthetic_inputs import synthetic_inputs
from meadow.export.to_keras import custom_objects, to_keras
from meadow.export.to_litert import unrolled
from meadow.export.unsupported_layer import refusal
from meadow.files import write_json
from meadow.trainer.errors import Refusal, summary

MADE_UP = 32  # synthetic examples, used where there are no real ones
IN_THE_SAMPLE = 4  # examples stored with the export, for check.py
ONE_AT_A_TIME = "Give it one example at a time: in a batch, each answer depends on the other examples."
BY_LAYER = 4  # examples compared layer by layer: those that differ most


def make_export(
    subject: SourceModel, about: dict[str, Any], folder: Path, real: list[Array] | None, tolerance: float, layers: bool
) -> dict[str, Any]:
    """Write the model, its manifest and its sample to `folder`, and return how the export compares with Keras."""
    converter = Converter(about["model_format"], about["quantize"])
    manifest = about | describe_export(subject, converter.format)
    synthetic = synthetic_inputs(subject, MADE_UP)
    examples = subject.shaped(real) if real else synthetic
    if np.isnan(expected := subject.predict(examples)).any():
        raise Refusal("the model's predictions are not numbers", "Export an earlier --round.", code="diverged")
    manifest |= {"one_at_a_time": True} if subject.at_once == 1 else {}
    write_json(folder / MANIFEST, manifest)
    model = _write_model(subject, converter, folder / manifest["file"], examples)
    model.at_once = min(model.at_once, subject.at_once)

    found = model.predict(examples)
    result = compare(found, expected, tolerance)
    by_layer: list[dict[str, Any]] = []
    if layers:
        worst = [each[_by_difference(found, expected)[-BY_LAYER:]] for each in examples]
        with converting(subject, converter, examples):
            tapped = tap_keras(model) if isinstance(model, KerasModel) else tap_converted(subject, converter, examples)
        by_layer = compare_layers(subject, tapped, worst, tolerance)
    on_sample = _write_sample(subject, model, synthetic, folder / SAMPLE, tolerance)
    write_json(folder / MANIFEST, manifest | {"output_shape": list(expected.shape[1:]), "tolerance": on_sample})

    path, own = folder / manifest["file"], manifest.get("custom_objects")
    return {
        **{key: manifest[key] for key in ("model_format", "quantize", "run", "round", "file", "inputs")},
        "runtime": model.runtime,
        "examples": len(expected),
        "difference": result["difference"],
        "tolerance": result["tolerance"],
        "agreement": agreement(found, expected, bool(manifest["classes"])),
        "bytes": sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file()),
        "latency_ms": latency_ms(model, examples),
        "layers": by_layer,
        "first_diverging": next((layer["name"] for layer in by_layer if layer["diverges"]), None),
        "notes": [f"Loading it needs your own {', '.join(own or ())}, as custom_objects."] * bool(own)
        + [ONE_AT_A_TIME] * ("one_at_a_time" in manifest),
    }


@contextmanager
def converting(subject: SourceModel, converter: Converter, examples: list[Array]) -> Iterator[None]:
    """Turn a converter's failure into a refusal that names the layer."""
    with unrolled(subject.model) if converter.quantize == "int8" else nullcontext():
        try:
            yield
        except (OSError, MemoryError):
            raise
        except Exception as error:  # each converter has its own kinds
            traceback.print_exc()
            raise refusal(subject, converter, examples, error) from None


def _write_model(subject: SourceModel, converter: Converter, path: Path, examples: list[Array]) -> Model:
    if converter.format != "keras":
        with converting(subject, converter, examples):
            return converter.convert(subject.graph, path, examples)
    try:
        to_keras(subject, path)
        return open_model(path.parent, custom_objects(subject.model))
    except (TypeError, ValueError, NotImplementedError) as error:
        problem = f"keras cannot save and load the model {subject.model.name!r}: {summary(error)[-300:]}"
        raise Refusal(problem, "Give its class a get_config, or choose another format.") from None


def _write_sample(subject: SourceModel, model: Model, inputs: list[Array], path: Path, tolerance: float) -> float:
    """Write the sample that check.py runs, and return the tolerance for that check.

    Synthetic inputs can lie outside the ranges that int8 was calibrated for. So the sample keeps those that the export
    handles best, and the tolerance is at least twice the difference that they show here.
    """
    found, expected = model.predict(inputs), subject.predict(inputs)
    kept = _by_difference(found, expected)[:IN_THE_SAMPLE]
    arrays: dict[str, Any] = {
        f"input_{place}": each[kept].reshape(-1, *shape)
        for place, (each, shape) in enumerate(zip(inputs, model.shapes, strict=True))
    }
    np.savez_compressed(path, output=expected[kept], **arrays)
    seen = compare(found[kept], expected[kept], tolerance)
    return float(max(seen["tolerance"], 2 * (seen["difference"] or 0)))


def _by_difference(found: Array, expected: Array) -> Array:
    """Return the examples' indices, from the smallest difference to the largest."""
    return np.argsort([largest_difference(*pair) for pair in zip(found, expected, strict=True)], kind="stable")

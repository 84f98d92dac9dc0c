"""Fills an export's folder: converts the model, runs it in its own runtime, and compares it with Keras."""

from pathlib import Path
from typing import Any

from meadow.data.arrays import Array
from meadow.export.checked_export import Converted
from meadow.export.conversion import convert, convert_and_compare, converting
from meadow.export.converters import Converter
from meadow.export.layer_parity import compare_layers, tap_converted, tap_keras
from meadow.export.manifest import describe_export
from meadow.export.result import describe_result, worst_examples
from meadow.export.runtimes import KerasModel, Model, open_model
from meadow.export.source_model import SourceModel
from meadow.export.to_keras import keras_facts, to_keras
from meadow.trainer.errors import Refusal, summary
from meadow.trainer.tensorflow.saving import custom_objects


def make_export(
    subject: SourceModel, about: dict[str, Any], folder: Path, real: list[Array] | None, tolerance: float, layers: bool
) -> dict[str, Any]:
    """Write the model, its manifest and its sample to `folder`, and return how the export compares with Keras."""
    is_keras = about["model_format"] == "keras"
    manifest = about | describe_export(subject, about["model_format"]) | (keras_facts(subject) if is_keras else {})
    made = convert_and_compare(subject, manifest, folder, real, tolerance, _write_keras if is_keras else convert)
    by_layer = _compare_layers(subject, made, tolerance) if layers else []
    own = manifest.get("custom_objects")
    notes = [f"Loading it needs your own {', '.join(own or ())}, as custom_objects."] * bool(own)
    return describe_result(subject, made, folder, bool(real), by_layer, notes)


def _write_keras(subject: SourceModel, converter: Converter, path: Path, examples: list[Array]) -> Model:
    try:
        to_keras(subject, path)
        return open_model(path.parent, custom_objects(subject.model))
    except (TypeError, ValueError, NotImplementedError) as error:
        problem = f"keras cannot save and load the model {subject.model.name!r}: {summary(error)[-300:]}"
        raise Refusal(problem, "Give its class a get_config, or choose another format.") from None


def _compare_layers(subject: SourceModel, made: Converted, tolerance: float) -> list[dict[str, Any]]:
    converter, model = Converter(made.manifest["model_format"], made.manifest["quantize"]), made.model
    with converting(subject, converter, made.examples):
        tapped = tap_keras(model) if isinstance(model, KerasModel) else tap_converted(subject, converter, made.examples)
    return compare_layers(subject, tapped, worst_examples(made), tolerance)

"""Fills an export's folder: converts the model, runs it in its own runtime, and compares it with Keras."""

from pathlib import Path
from typing import Any

from meadow.data.arrays import Array
from meadow.export.conversion import Converted, convert, convert_and_compare, converting
from meadow.export.converters import Converter
from meadow.export.false_alarms import count_flagged
from meadow.export.layer_parity import compare_layers, tap_converted, tap_keras
from meadow.export.manifest import describe_export
from meadow.export.parity import latency_ms
from meadow.export.runtimes import KerasModel, Model, open_model
from meadow.export.source_model import SourceModel
from meadow.export.to_keras import keras_facts, to_keras
from meadow.export.tolerances import by_difference
from meadow.trainer.errors import Refusal, summary
from meadow.trainer.tensorflow.saving import custom_objects

ONE_AT_A_TIME = "Give it one example at a time: in a batch, each answer depends on the other examples."
BY_LAYER = 4  # examples compared layer by layer: those that differ most
REPORTED = ("model_format", "quantize", "run", "round", "file", "inputs", "outputs", "threshold", "device", "personal")


def make_export(
    subject: SourceModel, about: dict[str, Any], folder: Path, real: list[Array] | None, tolerance: float, layers: bool
) -> dict[str, Any]:
    """Write the model, its manifest and its sample to `folder`, and return how the export compares with Keras."""
    is_keras = about["model_format"] == "keras"
    manifest = about | describe_export(subject, about["model_format"]) | (keras_facts(subject) if is_keras else {})
    made = convert_and_compare(subject, manifest, folder, real, tolerance, _write_keras if is_keras else convert)
    by_layer = _compare_layers(subject, made, tolerance) if layers else []
    path, own, threshold = folder / manifest["file"], manifest.get("custom_objects"), subject.graph.threshold
    flagged = real and threshold is not None and count_flagged(made.found[0], made.expected[0], threshold)
    return {
        **{key: made.manifest[key] for key in REPORTED if key in made.manifest},
        "runtime": made.model.runtime,
        "examples": len(made.expected[0]),
        **made.comparison,
        **({"flagged": flagged} if flagged else {}),
        "bytes": sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file()),
        "latency_ms": latency_ms(made.model, made.examples),
        "layers": by_layer,
        "first_diverging": next((layer["name"] for layer in by_layer if layer["diverges"]), None),
        "notes": [f"Loading it needs your own {', '.join(own or ())}, as custom_objects."] * bool(own)
        + [ONE_AT_A_TIME] * ("one_at_a_time" in made.manifest),
    }


def _write_keras(subject: SourceModel, converter: Converter, path: Path, examples: list[Array]) -> Model:
    try:
        to_keras(subject, path)
        return open_model(path.parent, custom_objects(subject.model))
    except (TypeError, ValueError, NotImplementedError) as error:
        problem = f"keras cannot save and load the model {subject.model.name!r}: {summary(error)[-300:]}"
        raise Refusal(problem, "Give its class a get_config, or choose another format.") from None


def _compare_layers(subject: SourceModel, made: Converted, tolerance: float) -> list[dict[str, Any]]:
    converter, model = Converter(made.manifest["model_format"], made.manifest["quantize"]), made.model
    worst = by_difference(made.found, made.expected, made.allowed)[-BY_LAYER:]
    with converting(subject, converter, made.examples):
        tapped = tap_keras(model) if isinstance(model, KerasModel) else tap_converted(subject, converter, made.examples)
    return compare_layers(subject, tapped, [each[worst] for each in made.examples], tolerance)

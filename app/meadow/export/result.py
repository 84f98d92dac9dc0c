"""Builds the result of an export, which `fleet export --json` prints."""

from pathlib import Path
from typing import Any

from meadow.data.arrays import Array
from meadow.export.base_source import BaseSource
from meadow.export.checked_export import Converted
from meadow.export.false_alarms import count_flagged
from meadow.export.parity import latency_ms
from meadow.export.tolerances import by_difference

ONE_AT_A_TIME = "Give it one example at a time: in a batch, each answer depends on the other examples."
BY_LAYER = 4  # examples compared layer by layer: those that differ most
REPORTED = ("model_format", "quantize", "run", "round", "file", "inputs", "outputs", "threshold", "device", "personal")


def describe_result(
    subject: BaseSource, made: Converted, folder: Path, are_real: bool, by_layer: list[dict[str, Any]], notes: list[str]
) -> dict[str, Any]:
    """Return how the export in `folder` compares with its framework. `are_real` says what the examples were."""
    path, threshold = folder / made.manifest["file"], subject.graph.threshold
    flagged = are_real and threshold is not None and count_flagged(made.found[0], made.expected[0], threshold)
    return {
        **{key: made.manifest[key] for key in (*REPORTED, "framework") if key in made.manifest},
        "runtime": made.model.runtime,
        "examples": len(made.expected[0]),
        **made.comparison,
        **({"flagged": flagged} if flagged else {}),
        "bytes": sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file()),
        "latency_ms": latency_ms(made.model, made.examples),
        "layers": by_layer,
        "first_diverging": next((layer["name"] for layer in by_layer if layer["diverges"]), None),
        "notes": notes + [ONE_AT_A_TIME] * ("one_at_a_time" in made.manifest),
    }


def worst_examples(made: Converted) -> list[Array]:
    """Return the inputs on which to compare each layer."""
    worst = by_difference(made.found, made.expected, made.allowed)[-BY_LAYER:]
    return [each[worst] for each in made.examples]

"""What a private device does with its data in place of the usual: it speaks only of held-out examples."""

import json
import logging
import os
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from meadow.data.dataset import Dataset
from meadow.data.example_keys import digest
from meadow.data.private.errors import PublicError
from meadow.files import replacing
from meadow.text import printable
from meadow.trainer.batches import Examples
from meadow.trainer.private.usable import usable_rows
from meadow.trainer.score_histogram import independent_examples

log = logging.getLogger(__name__)


def log_findings(dataset: Dataset, most: int) -> None:
    for line in dataset.findings.shortened(most).lines():
        log.warning("%s", line)


def require_same_kinds(dataset: Dataset, schema: dict[str, Any]) -> None:
    """Refuse to take a category's index for a number, since the index depends on the other examples."""
    numbers = {column["name"].casefold() for column in schema.get("columns", ()) if not column["categories"]}
    for column in dataset.layout.columns:
        if column.categories is not None and column.name.casefold() in numbers:
            problem = printable(f"its column {column.name!r} holds categories, and the run has none for it")
            raise PublicError(problem, "Declare them in privacy.columns, and start a new run.")


def with_known_classes(dataset: Dataset, part: str, schema: dict[str, Any], cache: Path) -> dict[str, str]:
    """Return a part's files, without the examples whose class the run lacks. A private run may have missed some."""
    files, targets = dataset.files(part), {key: schema.get(key) for key in ("classes", "targets", "anomalies")}
    rows = Path(files["rows"]).with_stem(f"rows_{part}-{digest(json.dumps(targets).encode()):x}")
    if not os.access(rows.parent, os.W_OK):  # under Compose, a device only reads its share, which each launch rewrites
        rows = cache / f"{rows.stem}-{Path(files['rows']).stat().st_mtime_ns}.npy"
    if not rows.exists():
        rows.parent.mkdir(parents=True, exist_ok=True)
        examples = Examples(files)
        with replacing(rows) as draft:
            np.save(draft, usable_rows(examples, examples.rows, targets) if len(examples.rows) else examples.rows)
    return files | {"rows": str(rows)}


def with_validation(scores: dict[str, Any], dataset: Dataset) -> dict[str, Any]:
    """Let the held-out examples that are not anomalies set the threshold, which training examples usually do."""
    examples, counts = Examples(dataset.files("test")), Counter(dict(scores["normal"]))
    counts.update(dict(scores["unlabelled"]))
    normal = examples.only(examples.rows[examples.y[examples.rows].reshape(-1) != 1])
    return scores | {"validation": sorted(map(list, counts.items())), "independent": independent_examples(normal)}

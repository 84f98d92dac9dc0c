"""Runs an export on its sample, on the machine that will use it: `python check.py FOLDER`.

This file is run by path, so that a vendor's Python finds `meadow` without seeing the packages installed beside it.
"""

import json
import os
import sys
import types
from pathlib import Path
from typing import Any, Dict, Tuple

import numpy as np


def check(folder: Path) -> Dict[str, Any]:
    """Return the difference from the sample. Exit with one line if the model does not run, or differs too much."""
    from meadow.export.runtimes import compared_with, open_model, read_manifest, share_used

    try:
        manifest, model = read_manifest(folder), open_model(folder)
        differences = _differences(folder, manifest, model)
    except Exception as error:  # each runtime has its own kinds
        sys.exit(f"the model in {folder} does not run here: {' '.join(str(error).split())[:400]}")
    name = max(differences, key=lambda each: share_used(*differences[each]))
    difference, tolerance = differences[name]
    if difference > tolerance:
        what = f"the output {name!r}" if len(differences) > 1 else "the model"
        by = f"by {difference:.3g}, and {tolerance:.3g} is allowed"
        sys.exit(f"on {model.runtime} {what} differs from {compared_with(manifest)} {by}")
    return {"difference": difference, "runtime": model.runtime}


def _differences(folder: Path, manifest: Dict[str, Any], model: Any) -> Dict[str, Tuple[float, float]]:
    """Return the worst difference of each output, with what is allowed there."""
    from meadow.export.runtimes import SAMPLE, sample_key, share_used, worst_difference

    names = [each["name"] for each in manifest.get("outputs") or [{"name": "output"}]]
    with np.load(str(folder / SAMPLE)) as sample:
        inputs = [sample[f"input_{place}"] for place in range(len(manifest["inputs"]))]
        trials = [model.predict_all(inputs)]
        if manifest.get("framework") == "pytorch":  # a trace may hold the size of its batch
            model.at_once = 1
            trials.append(model.predict_all(inputs))
        differences = {}
        for place, name in enumerate(names):
            allowed = sample.get(sample_key("allowed", place), manifest["tolerance"])
            pairs = [worst_difference(found[place], sample[sample_key("output", place)], allowed) for found in trials]
            differences[name] = max(pairs, key=lambda pair: share_used(*pair))
    return differences


def expose_meadow() -> None:
    """Make `meadow` importable, and nothing that is installed beside it."""
    here = Path(__file__).resolve().parent
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != here]
    package = types.ModuleType("meadow")
    package.__path__ = [str(here.parent)]
    sys.modules["meadow"] = package
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit("usage: python check.py FOLDER")
    expose_meadow()
    print(json.dumps(check(Path(sys.argv[1]))))


if __name__ == "__main__":
    main()

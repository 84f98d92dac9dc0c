"""Runs an export on its sample, on the machine that will use it: `python check.py FOLDER`.

This file is run by path, so that a vendor's Python finds `meadow` without seeing the packages installed beside it.
"""

import json
import os
import sys
import types
from pathlib import Path
from typing import Any, Dict

import numpy as np


def check(folder: Path) -> Dict[str, Any]:
    """Return the difference from Keras. Exit with one line if the model does not run here, or differs too much."""
    from meadow.export.runtimes import SAMPLE, largest_difference, open_model, read_manifest

    try:
        manifest, model = read_manifest(folder), open_model(folder)
        with np.load(str(folder / SAMPLE)) as sample:
            found = model.predict([sample[f"input_{place}"] for place in range(len(manifest["inputs"]))])
            difference, tolerance = largest_difference(found, sample["output"]), manifest["tolerance"]
    except Exception as error:  # each runtime has its own kinds
        sys.exit(f"the model in {folder} does not run here: {' '.join(str(error).split())[:400]}")
    if difference > tolerance:
        sys.exit(f"on {model.runtime} the model differs from Keras by {difference:.3g}, and {tolerance:.3g} is allowed")
    return {"difference": difference, "runtime": model.runtime}


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit("usage: python check.py FOLDER")
    here = Path(__file__).resolve().parent
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != here]
    package = types.ModuleType("meadow")
    package.__path__ = [str(here.parent)]
    sys.modules["meadow"] = package
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    print(json.dumps(check(Path(sys.argv[1]))))


if __name__ == "__main__":
    main()

"""Converts a device's personal model on that device: `python on_device.py RUN_FOLDER NAME TEMPLATE OUT [DIGEST]`.

TEMPLATE is the shared export's meadow.json, and OUT becomes a tar archive of the personal export. If the weights
have the SHA-256 DIGEST, nothing is converted. The last line of the output is the result or the error, as JSON.

Like check.py, this file is run by path with the trainer's Python, which may be 3.6.
"""

import hashlib
import json
import os
import runpy
import sys
import tarfile
import traceback
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Dict


def convert_personal(run: Path, name: str, template: Path, out: Path, current: str = "") -> Dict[str, Any]:
    """Write the export and return how it compares with the trainer. Raise Refusal if it cannot be trusted."""
    from meadow.export.parity import TOLERANCES
    from meadow.export.personal_weights import read_personal_weights
    from meadow.trainer.errors import Refusal

    manifest = json.loads(template.read_bytes())
    weights = read_personal_weights(run / name / "personal.npz", manifest["round"])
    digest = hashlib.sha256(weights).hexdigest()
    if digest == current:
        return {"unchanged": True}

    from meadow.export.conversion import convert_and_compare  # only now, since TensorFlow is slow to import

    subject = _trainers_model(run / ".model", weights)
    manifest.update(device=name, personal=True, weights_sha256=digest)
    with TemporaryDirectory(prefix="meadow-personal-") as scratch:
        made = convert_and_compare(subject, manifest, Path(scratch), None, TOLERANCES[manifest["quantize"]])
        difference, tolerance = made.comparison["difference"], made.comparison["tolerance"]
        if difference is None or difference > tolerance:
            by = "values that are not numbers" if difference is None else f"{difference:.3g}"
            problem = f"on {made.model.runtime} it differs from the trainer by {by}, and {tolerance:.3g} is allowed"
            raise Refusal(problem, "Try another --format, or quantize less.", "parity")
        with tarfile.open(str(out), "w") as archive:
            archive.add(scratch, ".")
    return {"difference": difference, "runtime": made.model.runtime}


def _trainers_model(stored: Path, weights: bytes) -> Any:
    """Return the model that the trainer builds from the stored definition, with these weights."""
    from meadow.export.personal_weights import CODE, TUNE_AGAIN
    from meadow.export.source_model import SourceModel, in_float32
    from meadow.trainer.backend import load_backend
    from meadow.trainer.errors import Refusal
    from meadow.trainer.npz import read_arrays

    for needed in (stored / "definition.json", stored / "frozen.npz"):
        if not needed.is_file():
            raise Refusal(f"its personal model is incomplete: there is no {needed}", TUNE_AGAIN, CODE)
    definition: Dict[str, Any] = dict(json.loads((stored / "definition.json").read_bytes()), xla=False)
    for key, path in (("code", stored / "code"), ("blueprint", stored / "blueprint.json")):
        definition[key] = str(path) if path.exists() else None
    learner: Any = load_backend().build_learner(definition, ())
    learner.weights.check_matches(definition["manifest"])
    learner.weights.set_frozen(read_arrays(str(stored / "frozen.npz")))
    learner.weights.set_flat(weights)
    return SourceModel(in_float32(learner.model), learner.inputs, definition["schema"])


def main() -> None:
    if len(sys.argv) not in (5, 6):
        sys.exit("usage: python on_device.py RUN_FOLDER NAME TEMPLATE OUT [DIGEST]")
    runpy.run_path(str(Path(__file__).with_name("check.py")))["expose_meadow"]()
    os.environ["CUDA_VISIBLE_DEVICES"] = "-1"  # a graph that is traced for a GPU may hold cuDNN's operations

    from meadow import aliases
    from meadow.trainer.errors import explain

    aliases.install()  # for the user's code, since meadow/__init__.py has not run
    run, name, template, out = sys.argv[1:5]
    try:
        answer = convert_personal(Path(run), name, Path(template), Path(out), *sys.argv[5:])
    except Exception as error:  # TensorFlow and the user's code have their own kinds
        traceback.print_exc()
        answer = {"error": explain(error, str(Path(run, ".model", "code")))}
    print("\n" + json.dumps(answer))
    sys.exit("error" in answer)


if __name__ == "__main__":
    main()

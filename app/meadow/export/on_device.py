"""Converts a device's personal model on that device: `python on_device.py RUN_FOLDER NAME TEMPLATE OUT [DIGEST]`.

TEMPLATE is the shared export's meadow.json, and OUT becomes a tar archive of the personal export. If the weights
have the SHA-256 DIGEST, nothing is converted. The last line of the output is the result or the error, as JSON.
If this Python cannot run the export, its `difference` is null, and only check.py compares it with its sample.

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
from typing import Any, Callable, Dict, Optional


def convert_personal(run: Path, name: str, template: Path, out: Path, current: str = "") -> Dict[str, Any]:
    """Write the export and return how it compares with the trainer. Raise Refusal if it cannot be trusted."""
    from meadow.export.personal_weights import read_personal_weights

    manifest = json.loads(template.read_bytes())
    weights = read_personal_weights(run / name / "personal.npz", manifest["round"])
    digest = hashlib.sha256(weights).hexdigest()
    if digest == current:
        return {"unchanged": True}

    learner = trainers_learner(run / ".model", weights)  # only now, since a framework is slow to import
    manifest.update(device=name, personal=True, weights_sha256=digest)
    return write_export(source_model(learner), manifest, out)


def write_export(subject: Any, manifest: Dict[str, Any], out: Path) -> Dict[str, Any]:
    from meadow.export.parity import TOLERANCES
    from meadow.trainer.errors import Refusal

    with TemporaryDirectory(prefix="meadow-personal-") as scratch:
        made = _convert(subject, manifest, Path(scratch), TOLERANCES[manifest["quantize"]])
        difference, tolerance = made.comparison["difference"], made.comparison["tolerance"]
        if difference is None or difference > tolerance:
            by = "values that are not numbers" if difference is None else f"{difference:.3g}"
            problem = f"on {made.model.runtime} it differs from the trainer by {by}, and {tolerance:.3g} is allowed"
            hint = (
                "fleet export shows where." if manifest.get("framework") else "Try another --format, or quantize less."
            )
            raise Refusal(problem, hint, "parity")
        with tarfile.open(str(out), "w") as archive:
            archive.add(scratch, ".")
    return {"difference": difference if made.model.runtime else None, "runtime": made.model.runtime or None}


def source_model(learner: Any, threshold: Optional[float] = None) -> Any:
    if learner.definition.get("framework") == "pytorch":
        from meadow.export.pytorch.source_model import SourceModel as SourceModule

        return SourceModule(learner, threshold)
    from meadow.export.source_model import SourceModel, in_float32

    return SourceModel(in_float32(learner.model), learner.inputs, learner.definition["schema"], threshold)


def _convert(subject: Any, manifest: Dict[str, Any], folder: Path, tolerance: float) -> Any:
    if manifest["model_format"] == "onnx":
        from meadow.export.pytorch.conversion import convert_and_compare as to_onnx

        return to_onnx(subject, manifest, folder, None, tolerance)[0]
    from meadow.export.conversion import convert_and_compare

    return convert_and_compare(subject, manifest, folder, None, tolerance)


def trainers_learner(stored: Path, weights: bytes) -> Any:
    """Return the learner that the trainer builds from the stored definition, with these weights."""
    from meadow.export.personal_weights import CODE, TUNE_AGAIN
    from meadow.trainer.backend import load_backend
    from meadow.trainer.errors import Refusal
    from meadow.trainer.npz import read_arrays

    for needed in (stored / "definition.json", stored / "frozen.npz"):
        if not needed.is_file():
            raise Refusal(f"its personal model is incomplete: there is no {needed}", TUNE_AGAIN, CODE)
    definition: Dict[str, Any] = dict(json.loads((stored / "definition.json").read_bytes()), xla=False)
    for key, path in (("code", stored / "code"), ("blueprint", stored / "blueprint.json")):
        definition[key] = str(path) if path.exists() else None
    learner: Any = load_backend(definition.get("framework", "tensorflow")).build_learner(definition, ())
    learner.weights.check_matches(definition["manifest"])
    learner.weights.set_frozen(read_arrays(str(stored / "frozen.npz")))
    learner.weights.set_flat(weights)
    return learner


def answer(convert: Callable[[], Dict[str, Any]], code: Path) -> None:
    """Print the conversion's result or its error, and exit."""
    os.environ["CUDA_VISIBLE_DEVICES"] = "-1"  # a graph that is traced for a GPU may hold cuDNN's operations

    from meadow import aliases
    from meadow.trainer.errors import explain

    aliases.install()  # for the user's code, since meadow/__init__.py has not run
    try:
        result = convert()
    except Exception as error:  # a framework and the user's code have their own kinds
        traceback.print_exc()
        framework = "pytorch" if "torch" in sys.modules and "tensorflow" not in sys.modules else "tensorflow"
        result = {"error": explain(error, str(code), framework=framework)}
    print("\n" + json.dumps(result))
    sys.exit("error" in result)


def main() -> None:
    if len(sys.argv) not in (5, 6):
        sys.exit("usage: python on_device.py RUN_FOLDER NAME TEMPLATE OUT [DIGEST]")
    runpy.run_path(str(Path(__file__).with_name("check.py")))["expose_meadow"]()
    run, name, template, out = sys.argv[1:5]
    code = Path(run, ".model", "code")
    answer(lambda: convert_personal(Path(run), name, Path(template), Path(out), *sys.argv[5:]), code)


if __name__ == "__main__":
    main()

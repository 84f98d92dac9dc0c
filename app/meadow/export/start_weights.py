"""The weights that a new run starts with, and what it keeps of the run that they are from."""

import zipfile
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from meadow.data.carry_over import require_same_job
from meadow.data.options import SplitOrigin
from meadow.data.schema import Schema
from meadow.errors import InputError
from meadow.export.checkpoint_choice import final_checkpoint, needs_saved_model
from meadow.export.source_weights import embedded_schema
from meadow.files import is_whole_zip
from meadow.frameworks import FRAMEWORKS, PYTORCH, TENSORFLOW
from meadow.runs.checkpoints import load_checkpoint
from meadow.runs.folder import RunFolder
from meadow.runs.origin import Earlier, as_earlier
from meadow.settings import Training
from meadow.trainer.npz import pack_arrays, pack_named, read_arrays

HINT = (
    "--from takes a run's id or folder, one of its checkpoints, or a file: .keras or .h5 for TensorFlow, and .pt or "
    ".safetensors for PyTorch."
)
IMPORT = "fleet import, and give --from the file that it writes."


class StartWeights(NamedTuple):
    source: Path
    file_name: str  # in the new run's inputs
    content: bytes
    framework: str = TENSORFLOW

    def run(self) -> RunFolder | None:
        """Return the run that the weights are from, if they lie in its folder."""
        runs = map(RunFolder, (self.source, *self.source.parents[:2]))
        own = (
            run
            for run in runs
            if self.source in (run.path, run.model, run.weights) or self.source.parent in (run.checkpoints, run.inputs)
        )
        return next((run for run in own if run.schema.exists() or run.record.exists()), None)


def start_weights_at(source: Path) -> StartWeights:
    """Read a run's folder, a checkpoint or a saved model. `source` is absolute, and exists."""
    if source.is_dir() and needs_saved_model(run := RunFolder(source)):
        source = run.model
    elif source.is_dir() and run.final_model().exists() and final_checkpoint(run) is None:
        source = run.final_model()
    if source.suffix == ".keras" and not is_whole_zip(source):
        raise InputError(f"{source} is not a whole .keras file", "Save or copy it again.")
    for suffix in (".keras", ".weights.h5", ".h5"):
        if source.is_file() and source.name.endswith(suffix):
            return StartWeights(source, f"start{suffix}", source.read_bytes())
    if source.is_file() and (ending := _pytorch_suffix(source)):
        return StartWeights(source, f"start{ending}", source.read_bytes(), PYTORCH)
    if source.is_dir():
        run = RunFolder(source)
        checkpoint = final_checkpoint(run)
        if checkpoint is None:
            raise InputError(f"{source} holds no whole checkpoint and no {run.model.name}", HINT)
    elif source.suffix == ".npz":
        if (entries := _entries(source)) and not {"state.npy", "weights.npy"} & set(entries):
            raise InputError(f"{source} is not a checkpoint of Meadow's", f"If Chainer saved it, run {IMPORT}")
        run, checkpoint = RunFolder(source.parent.parent), load_checkpoint(source)
    else:
        raise InputError(f"{source} holds no weights that Meadow reads", HINT)
    frozen = []
    if checkpoint.has_frozen:
        if not is_whole_zip(run.frozen):
            raise InputError(f"{source} lacks the model's frozen weights", "Name it inside its run's folder.")
        frozen = read_arrays(str(run.frozen))
    names, tensors = [entry["name"] for entry in checkpoint.manifest], checkpoint.tensors(frozen)
    if _framework_of(names) == PYTORCH:
        return StartWeights(source, "start.npz", pack_named(dict(zip(names, tensors, strict=True))), PYTORCH)
    return StartWeights(source, "start.npz", pack_arrays(tensors))


def _pytorch_suffix(file: Path) -> str | None:
    if file.suffix == ".safetensors":
        return file.suffix
    is_archive = any(entry.endswith("/data.pkl") for entry in _entries(file))  # as a .ckpt or .bin may be
    return ".pt" if is_archive or file.name.endswith((".pt", ".pth", ".pth.tar")) else None


def _entries(file: Path) -> list[str]:
    with suppress(OSError, ValueError, NotImplementedError, zipfile.BadZipFile), zipfile.ZipFile(file) as archive:
        return archive.namelist()
    return []


def _framework_of(names: list[str]) -> str:
    """Tell a checkpoint's framework by its tensors' names, such as dense/kernel or linear1.weight."""
    return TENSORFLOW if all("/" in name for name in names) else PYTORCH


def _require_same_framework(weights: StartWeights, framework: str) -> None:
    """Refuse the other framework's weights even if their shapes fit, since a kernel's axes are in another order."""
    if weights.framework == framework:
        return
    theirs, ours = FRAMEWORKS[weights.framework].title, FRAMEWORKS[framework].title
    hint = f"Put `framework: {weights.framework}` in fleet.yaml, or train a new model, without --from."
    if weights.framework == PYTORCH:
        file = "the run's model.pt" if weights.file_name == "start.npz" else "that file"
        hint = f"Convert {file} with {IMPORT} Or put `framework: pytorch` in fleet.yaml."
    raise InputError(f"{weights.source} holds {theirs} weights, and this job trains with {ours}", hint)


def earlier_for(weights: StartWeights, settings: Training) -> Earlier | None:
    """Return what a new run keeps of the weights' run, if that is known. Raise InputError if the jobs differ."""
    _require_same_framework(weights, settings.framework)
    if (schema := _schema_of(weights)) is None:
        return None
    require_same_job(schema, settings)
    return as_earlier(schema, weights.run(), SplitOrigin.of(settings))


def _schema_of(weights: StartWeights) -> Schema | None:
    run = weights.run()
    with suppress(InputError):
        if weights.source.suffix == ".keras":
            return embedded_schema(weights.source)
        if run and (schema := run.frozen_schema()):
            return schema
    with suppress(InputError, FileNotFoundError):
        return embedded_schema(run.model) if run else None
    return None

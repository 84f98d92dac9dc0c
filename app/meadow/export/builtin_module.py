"""Gives a user the trained module of a PyTorch run whose model is a built-in one."""

from pathlib import Path
from typing import Any

from meadow.errors import InputError
from meadow.frameworks import PYTORCH
from meadow.runs.definition import shared_definition
from meadow.runs.folder import RunFolder
from meadow.settings import BUILT_IN_MODELS
from meadow.trainer.errors import Refusal
from meadow.trainer.pytorch.builtin import build_builtin
from meadow.trainer.pytorch.start_weights import load_state
from meadow.trainer.pytorch.state_files import read_state


def load_builtin(folder: str | Path) -> Any:
    """Return the nn.Module of the run in `folder`, in eval mode, with the weights of its model.pt."""
    run = RunFolder(Path(folder).expanduser())
    schema = run.frozen_schema() if run.path.is_dir() else None
    if schema is None or not (run.record.exists() and run.model.exists()):
        raise InputError(f"{folder} is not the folder of a completed run", "Name one, such as runs/RUN.")
    settings = run.settings()
    if settings.framework != PYTORCH:
        raise InputError(f"{folder} is a TensorFlow run", "Open its model.keras with keras.models.load_model.")
    if settings.model not in BUILT_IN_MODELS:
        hint = "Call its build_model, and then load_state_dict with the run's model.pt."
        raise InputError(f"the run's model is {Path(settings.model).name}, which is not built in", hint)
    definition = shared_definition(settings, schema)
    module = build_builtin(definition["model"], definition["schema"])
    try:
        load_state(module, read_state(str(run.model)))
    except Refusal as refusal:
        raise InputError(str(refusal), "Restore the run's model.pt and schema.json from a copy.") from None
    return module.eval()

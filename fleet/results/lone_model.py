"""Wraps a model.keras that has no run folder in a temporary run, so that it can be exported. A model.pt cannot be."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fleet.config.run_request import RUNS
from fleet.results.find import find_run
from fleet.results.signed_run import require_no_signed_jobs, safe_to_run
from meadow.errors import InputError
from meadow.export.source_weights import WEIGHTS_ONLY, lone_weights
from meadow.files import is_whole_zip
from meadow.frameworks import FRAMEWORKS
from meadow.runs.folder import RunFolder
from meadow.settings import Training


@contextmanager
def run_or_lone_model(named: str | None, config: Path | None, round: str = "final") -> Iterator[RunFolder]:
    """Yield the run that `find_run` finds, or a temporary one around a model file that has no run.json."""
    model = _model_file(named) if named else None
    if model is None:
        with safe_to_run(find_run(named, config), config, round) as run:
            yield run
    elif model == (run := RunFolder(model.parent)).model and _has_record(run):
        with safe_to_run(run, config, round) as checked:
            yield checked
    elif model.suffix in WEIGHTS_ONLY:
        raise lone_weights(model)
    elif not is_whole_zip(model):
        raise InputError(f"{model} is not a whole .keras file", "Copy it again.")
    else:
        if model != Path(named or "").expanduser().absolute():
            require_no_signed_jobs(model.parent, config)
        with tempfile.TemporaryDirectory(prefix="meadow-export-") as scratch:
            (run := RunFolder(Path(scratch))).create(model.parent.name, Training(), status="completed")
            run.model.symlink_to(model)
            run.exports = model.parent / "exports"
            yield run


def _model_file(named: str) -> Path | None:
    path = Path(named).expanduser()
    folders = (path, *([] if path.exists() else [RUNS / named]))
    places = (path, *(folder / each.model_file for folder in folders for each in FRAMEWORKS.values()))
    files = (place for place in places if place.suffix in (".keras", *WEIGHTS_ONLY) and place.is_file())
    model = next((file.absolute() for file in files), None)
    is_in_a_run = model is not None and model != path.absolute() and _has_record(RunFolder(model.parent))
    return None if is_in_a_run else model  # `find_run` also brings a fleet's run up to date


def _has_record(run: RunFolder) -> bool:
    try:
        run.read()
    except (InputError, FileNotFoundError):
        return False
    return True

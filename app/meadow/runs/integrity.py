"""Checks that a run's folder holds what a resume needs. Nothing here writes to the folder."""

import json
from pathlib import Path

from meadow.errors import InputError, MeadowError
from meadow.files import file_digest, is_whole_zip
from meadow.runs.checkpoints import Checkpoints, Damaged, load_checkpoint
from meadow.runs.definition import model_file, saved_model
from meadow.runs.folder import RunFolder
from meadow.runs.record import RunRecord
from meadow.user_code import read_strategy_code, read_user_code

HINT = "Restore it from a copy, or start a new run from these weights with --from. Nothing was changed."
MOST_REDONE = 1  # the most rounds that a resume may train again, which is what one damaged checkpoint costs


def require_resumable(run: RunFolder, after_crash: bool = False) -> None:
    """Raise MeadowError if resuming would overwrite a result, or change what the weights mean.

    With `after_crash`, any round whose checkpoint is damaged may be trained again, as nobody is there to restore it.
    """
    record, lines = run.read(), len(run.read_rounds())
    finished = max(lines, record["rounds_completed"])
    has_begun = bool(finished or run.initial.exists() or Checkpoints(run.checkpoints).rounds())
    _check_users_files(run, record, has_begun)
    if has_begun:
        _check_model_files(run)
        _check_lines(run, lines)
        _check_checkpoints(run, lines, finished, after_crash)


def require_definition(run: RunFolder, code_only: bool = False) -> None:
    """Raise MeadowError unless the model of a run that has begun can be built as it was."""
    _check_users_files(run, run.read(), has_begun=True)
    if not code_only:
        _check_model_files(run)


def has_its_results(run: RunFolder) -> bool:
    """Whether the run is complete, and still has its model and the line of every round."""
    record = run.read()
    is_complete = record["status"] == "completed" and len(run.read_rounds()) == record["rounds_completed"]
    return is_complete and (is_whole_zip(run.model) or run.final_model() == run.weights)


def _check_users_files(run: RunFolder, record: RunRecord, has_begun: bool) -> None:
    for name, digest in record.get("input_digests", {}).items():
        file = run.inputs / name
        is_needed = not (has_begun and name.startswith("start."))  # initial.npz has replaced the --from weights
        if is_needed and not (file.is_file() and file_digest(file) == digest):
            raise _lost(file)
    if "input_digests" not in record:  # Meadow 0.2 kept none
        _check_by_reading(run)


def _check_by_reading(run: RunFolder) -> None:
    settings = run.settings()
    if (saved := saved_model(run, settings)) and not (saved.is_file() or run.blueprint.exists()):
        raise _lost(saved)
    if file := model_file(run, settings):
        try:
            read_user_code(file)
        except InputError:
            raise _lost(file) from None
    if own := settings.strategy.own:
        strategy = run.strategy / Path(own[0]).name
        try:
            read_strategy_code(strategy, own[1])
        except (InputError, FileNotFoundError):
            raise _lost(strategy) from None


def _check_model_files(run: RunFolder) -> None:
    if not _is_json(run.schema):
        raise _lost(run.schema)
    if run.blueprint.exists() and not _is_json(run.blueprint):
        raise _lost(run.blueprint)
    try:
        initial = load_checkpoint(run.initial)
    except Damaged:
        raise _lost(run.initial) from None
    if initial.has_frozen and not is_whole_zip(run.frozen):
        raise _lost(run.frozen)


def _check_lines(run: RunFolder, lines: int) -> None:
    """Raise MeadowError if rounds.jsonl lacks more than a crash explains: one unwritten line and one cut short."""
    newest, _ = Checkpoints(run.checkpoints).newest()
    if (reached := newest.round if newest else 0) > lines + 2:
        problem = f"rounds.jsonl is whole only up to round {lines}, and the run had reached round {reached}"
        raise MeadowError(problem, HINT, "damaged")


def _check_checkpoints(run: RunFolder, lines: int, finished: int, after_crash: bool) -> None:
    start, damaged = Checkpoints(run.checkpoints).newest(at_most=lines + 1)
    back_to, excused = start.round if start else 0, len(damaged) if after_crash else 0
    if after_crash and Checkpoints(run.checkpoints).rounds():  # run.json may count a line that the crash cut short
        finished = lines
    # Without a checkpoint, starting again would overwrite the model, the only copy of the weights.
    if finished - back_to - excused > (MOST_REDONE if start or not run.model.exists() else 0):
        has = f"it could only carry on from round {back_to}" if start else f"{run.checkpoints} has no whole checkpoint"
        raise MeadowError(f"the run has completed round {finished}, but {has}", HINT, "damaged")


def _is_json(path: Path) -> bool:
    try:
        json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return False
    return True


def _lost(path: Path) -> MeadowError:
    return MeadowError(f"{path} is {'damaged or changed' if path.exists() else 'missing'}", HINT, "damaged")

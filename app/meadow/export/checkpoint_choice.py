"""Chooses the checkpoint that `--round` means, and says when the run's saved model must replace the final one."""

import math
from contextlib import suppress
from typing import Any

from meadow.errors import InputError
from meadow.files import is_whole_zip
from meadow.runs.checkpoints import Checkpoint, Checkpoints, load_checkpoint
from meadow.runs.folder import RunFolder
from meadow.text import list_names


def choose_checkpoint(run: RunFolder, round: str | int) -> Checkpoint:
    """Load the checkpoint of `round`. For a run that has not completed, `final` is the newest undamaged one."""
    record, checkpoints = run.read(), Checkpoints(run.checkpoints)
    if round not in ("final", "best") and not str(round).isdecimal():
        raise InputError(f"{round!r} is not a round", "Give --round final, best or a number.")
    if not (kept := checkpoints.rounds()):
        raise InputError(f"the run {record['id']} has no checkpoint", "Use a run that has trained a round.")
    choices = f"Give --round one of those that are kept: {list_names(list(map(str, kept)))}."
    if round == "best" and record["best_round"] is None:
        raise InputError("the run has no best round, since none has been evaluated", choices)
    if round == "final" and record["status"] != "completed":
        return checkpoints.newest()[0] or load_checkpoint(checkpoints.path(kept[-1]))
    named: dict[str, Any] = {"final": record["model_round"], "best": record["best_round"]}
    number = int(named.get(str(round), round))
    if number not in kept:
        raise InputError(f"the run has no checkpoint of round {number}", choices)
    return load_checkpoint(checkpoints.path(number))


def final_checkpoint(run: RunFolder) -> Checkpoint | None:
    """Return the newest whole checkpoint. In a completed run, ignore any after its model's, as `patience` leaves."""
    at_most = math.inf
    with suppress(InputError, FileNotFoundError):
        if (record := run.read())["status"] == "completed":
            at_most = record["model_round"] or at_most
    return Checkpoints(run.checkpoints).newest(at_most)[0]


def needs_saved_model(run: RunFolder) -> bool:
    """Whether the run's final weights survive only in its model.keras or model.pt."""
    newest, saved_round = final_checkpoint(run), None
    with suppress(InputError, FileNotFoundError):
        saved_round = run.read()["model_round"]
    is_usable = newest is not None and (not newest.has_frozen or is_whole_zip(run.frozen))
    is_newest = newest is not None and newest.round >= (saved_round or 0)
    return not (is_usable and is_newest) and is_whole_zip(run.model)

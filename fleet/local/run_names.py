"""Runs' names: which are allowed, and which run on this machine a word on the command line means."""

import re
from pathlib import Path

from fleet.config.run_request import RUNS
from meadow.errors import InputError
from meadow.runs.folder import RunFolder, read_runs

LIVE = "live"
NAME = re.compile(r"[^\W_][\w.-]{0,63}")
LIKE_AN_ID = re.compile(r"\d{8}-\d{6}-[0-9a-f]{4}")
FILE_ENDINGS = (".keras", ".h5", ".pt", ".pth", ".safetensors", ".npz", ".json", ".tflite", ".onnx")


def check_name(name: str) -> None:
    """Refuse a name that a later command could take for an id, a file, another run's folder or the live model."""
    if not NAME.fullmatch(name):
        hint = "Use up to 64 letters, digits, dots, hyphens and underscores, and begin with a letter or a digit."
        raise InputError(f"{name!r} cannot be a run's name", hint)
    folder = folder_of(name)
    meanings = {
        "means the live model": name.lower() == LIVE,
        "looks like a run's id": LIKE_AN_ID.match(name),
        "looks like a model's file": name.endswith(FILE_ENDINGS),
        f"already means the run in {folder and folder.path}": folder and folder.read().get("name") != name,
    }
    for meaning in (meaning for meaning, applies in meanings.items() if applies):
        raise InputError(f"--name {name} {meaning}", "Choose another name.")


def means_live(word: str | None) -> bool:
    """Whether the word means the live model. Raise InputError if a run's folder has that name too."""
    if word == LIVE and (folder := folder_of(word)):
        problem = f"{LIVE} means the live model, but {folder.path} holds a run too"
        raise InputError(problem, "Give that folder's path with a slash in it, or rename the folder.")
    return word == LIVE


def folder_of(word: str) -> RunFolder | None:
    """Return the run in the folder that the word names, in the current folder or in runs/."""
    path = Path(word).expanduser()
    folders = (path, RUNS / word, *([path.parent] if path.name == "run.json" else []))
    return next((RunFolder(folder) for folder in folders if (folder / "run.json").is_file()), None)


def run_called(word: str) -> RunFolder | None:
    """Return the run on this machine that has this folder or id, or else the latest that has this name."""
    folder = folder_of(word)
    if not NAME.fullmatch(word):
        return folder
    records = read_runs(RUNS)
    named = {run: record for run, record in records.items() if record.get("name") == word}
    if folder and not named:
        return folder
    if folder and folder.read().get("name") != word:
        hint = "Give the folder's path with a slash in it, or the named run's id."
        raise InputError(f"{word} is both the name of a run and the folder {folder.path}", hint)
    named |= {folder: folder.read()} if folder else {}
    by_id = next((run for run, record in records.items() if record["id"] == word), None)
    return by_id or max(named, key=lambda run: named[run]["launched"], default=None)

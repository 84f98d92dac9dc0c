"""Loads fleet.yaml, applies `--set`, and validates the result."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from fleet.config.document import Document, KeyPath, Origin, read_document
from fleet.config.mistakes import explain
from fleet.config.operators import is_key_text
from fleet.config.sections import Fleet
from meadow.errors import InputError
from meadow.settings import BUILT_IN_MODELS

DEFAULT_FILE = Path("fleet.yaml")
SAMPLE = "sample"


@dataclass(frozen=True)
class Config:
    fleet: Fleet
    document: Document

    def mistake(self, key: str | KeyPath, problem: str, hint: str) -> InputError:
        """Return an error that starts with where a key such as `training.data` was given."""
        origin = self.document.origins.get(tuple(key.split(".")) if isinstance(key, str) else key)
        return InputError(f"{origin.place}: {problem}" if origin else problem, hint)


def load_config(file: Path | None, assignments: Sequence[str] = ()) -> Config:
    """Load and validate `file`, or by default ./fleet.yaml if it exists."""
    if file is not None and not file.is_file():
        raise InputError(f"the config file {file} does not exist", "Check --config.")
    file = file or DEFAULT_FILE
    document = read_document(file) if file.is_file() else Document()
    return validate(document, assignments)


def validate(document: Document, assignments: Sequence[str]) -> Config:
    for assignment in assignments:
        document.set(assignment)
    try:
        fleet = Fleet.model_validate(document.values)
    except ValidationError as invalid:
        raise explain(invalid, document) from None
    if fleet.framework != (own := fleet.training.framework):
        problem = f"framework is {fleet.framework}, and the run's training.framework is {own}"
        raise Config(fleet, document).mistake("framework", problem, "Name one framework. A resumed run keeps its own.")
    # Paths on this machine become absolute: relative to the config file, or for --set to the current folder.
    local_paths = [("training", "model", BUILT_IN_MODELS), ("training", "data", (SAMPLE,))]
    if fleet.server.ssh is None:
        local_paths.append(("server", "data", (SAMPLE,)))
    for section, key, keywords in local_paths:
        value, origin = getattr(getattr(fleet, section), key), document.origin((section, key))
        if origin and value is not None and value not in keywords:
            document.values[section][key] = _absolute(origin, value)
    if fleet.training.strategy.own and (origin := document.origin(("training", "strategy", "name"))):
        strategy = fleet.training.strategy
        document.values["training"]["strategy"] = strategy.options | {"name": _absolute(origin, strategy.name)}
    if fleet.ssh_config and (origin := document.origin(("ssh_config",))):
        document.values["ssh_config"] = str(_located(origin, fleet.ssh_config))
    if fleet.operators and (origin := document.origin(("operators",))):
        document.values["operators"] = [key if is_key_text(key) else _absolute(origin, key) for key in fleet.operators]
    return Config(Fleet.model_validate(document.values), document)


def _absolute(origin: Origin, path: str) -> str:
    return os.path.abspath(_located(origin, path))  # noqa: PTH100


def _located(origin: Origin, path: str) -> Path:
    if "\0" in path:
        raise InputError(f"{origin.place}: {path!r} cannot be a path", "Put a path with backslashes in single quotes.")
    return origin.folder / os.path.expanduser(path)  # noqa: PTH111 (Path's own raises for an unknown user)

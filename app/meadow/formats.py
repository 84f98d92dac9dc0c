"""The version of each thing that Meadow stores. Change one only together with a tested migration."""

import json
from pathlib import Path
from typing import Any

from meadow.errors import InputError
from meadow.files import write_json

CONFIG = 1  # fleet.yaml
RUN = 1  # a run's folder
SCHEMA = 1
CHECKPOINT = 1
SERVER_STATE = 1  # the CA, the server's key and the roster
NODE_STATE = 1  # a device's key
DEVICE_STATE = 1  # what a device keeps of a run, such as its personal weights
HOST = 1  # the names, labels and volumes of a deployed container
PINNED_HOST = 2  # the same for a container with pins, so that an older Meadow cannot deploy over them
EXPORT = 1  # an export's folder, and its meadow.json
LIVE = 1  # the server's record of what was published
SCHEDULE = 1  # the server's record of the schedule
BACKUP = 1  # the file that `fleet backup` writes
PINS = 1  # what the operator has fixed on a device
SIGNED_JOB = 1  # what an operator signs
JOB_HISTORY = 1  # a device's record of the signed jobs that it has run
LEDGER = 1  # a device's privacy ledger
PRIVATE_SPLIT = 1  # a device's record of the examples that have trained privately
DATASET = 2  # decoded data, and a device's share of it


def check_format(document: Any, known: int, path: Path) -> None:
    found = document.get("format") if isinstance(document, dict) else None
    if not isinstance(found, int):
        raise InputError(f"{path} was not written by Meadow", "Check the path.")
    if found > known:
        raise InputError(f"{path} has format {found}, and this Meadow reads up to {known}", "Upgrade Meadow.")


def mark(path: Path, known: int) -> None:
    """Check the file that states a folder's format, or write that file if it is missing."""
    if path.exists():
        read_versioned(path, known)
    else:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_json(path, {"format": known})


def read_versioned(path: Path, known: int) -> dict[str, Any]:
    try:
        document: dict[str, Any] = json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}", "Restore it from a copy.") from None
    check_format(document, known, path)
    return document

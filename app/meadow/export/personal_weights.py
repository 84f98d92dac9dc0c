"""Reads the weights of a device's personal model."""

import zipfile
import zlib
from pathlib import Path
from typing import Optional

import numpy as np

from meadow.trainer.errors import Refusal

FORMAT = 1  # formats.DEVICE_STATE, whose module needs a newer Python than a trainer may have
CODE = "no_personal_model"
CHOICE = "choice.json"  # beside the weights: what a device chose and why, where the server is not told
PRIVATE = ".private"  # in the folder of a run whose personal weights the server must learn nothing of
TUNE_AGAIN = "Resume the run for another round, so that its devices tune their models again."


def set_aside_path(path: Path, round: Optional[int]) -> Path:
    """Return where a device keeps the weights of a published round, once a resumed run has tuned the model again."""
    return path.with_name(f"{path.stem}-round-{round}.npz")


def read_personal_weights(path: Path, round: Optional[int]) -> bytes:
    """Return the flat weights. Raise Refusal unless they were tuned from the shared model of `round`."""
    try:
        return _read(path, round)
    except Refusal:
        if not set_aside_path(path, round).is_file():
            raise
        return _read(set_aside_path(path, round), round)


def _read(path: Path, round: Optional[int]) -> bytes:
    if not path.is_file():
        raise Refusal(f"its personal weights are missing: there is no {path}", TUNE_AGAIN, CODE)
    try:
        with path.open("rb") as file, np.load(file) as stored:
            format, tuned_from, weights = int(stored["format"]), int(stored["round"]), stored["weights"]
    except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile, zlib.error):
        raise Refusal(f"its personal weights, {path}, are damaged", TUNE_AGAIN, CODE) from None
    if format > FORMAT:
        raise Refusal(f"{path} has format {format}, and this Meadow reads up to {FORMAT}", "Upgrade Meadow.", CODE)
    if tuned_from != round:
        problem = f"its personal weights were tuned from round {tuned_from}, and the run's model is from round {round}"
        raise Refusal(problem, TUNE_AGAIN, CODE)
    return bytes(weights.astype("<f4").tobytes())

"""Checkpoints: NPZ files, whose checksums show damage and which hold no pickles.

Sampling is a function of the seed and the round, so the only state is the weights, the round's number, and the
arrays of the strategy and the stages.
"""

import io
import json
import math
import zipfile
import zlib
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from meadow import formats
from meadow.errors import MeadowError
from meadow.files import replacing

Flat = NDArray[np.float32]
Manifest = list[dict[str, Any]]

STRATEGY = "strategy."
STAGE = "stage."


@dataclass(frozen=True)
class Checkpoint:
    round: int
    weights: Flat  # every tensor of the manifest that is not frozen
    manifest: Manifest
    line: dict[str, Any]  # the round's line so far: its evaluation comes with the next round's training
    state: dict[str, NDArray[Any]] = field(default_factory=dict)  # the strategy's
    stage_state: dict[str, dict[str, NDArray[Any]]] = field(default_factory=dict)  # by stage

    @property
    def has_frozen(self) -> bool:
        """Whether some of the model's tensors are in the run's frozen.npz, and not here."""
        return any(entry["kind"] == "frozen" for entry in self.manifest)

    @property
    def trained_in(self) -> int:
        """The round that made these weights. It is an earlier one if secure aggregation had to skip this round."""
        return int(self.line.get("trained_in", self.round))

    def save(self, path: Path) -> None:
        state = {"format": formats.CHECKPOINT, "round": self.round, "manifest": self.manifest, "line": self.line}
        arrays: dict[str, Any] = {STRATEGY + name: value for name, value in self.state.items()}
        arrays |= {f"{STAGE}{name}.{key}": each[key] for name, each in self.stage_state.items() for key in each}
        with replacing(path) as draft:
            np.savez(draft, weights=self.weights, state=np.frombuffer(json.dumps(state).encode(), np.uint8), **arrays)

    def tensors(self, frozen: list[NDArray[Any]]) -> list[NDArray[Any]]:
        """Return every tensor, in the manifest's order."""
        tensors, start, others = [], 0, iter(frozen)
        for entry in self.manifest:
            if entry["kind"] == "frozen":
                tensors.append(next(others))
            else:
                end = start + math.prod(entry["shape"])
                tensors.append(self.weights[start:end].reshape(entry["shape"]))
                start = end
        return tensors


class Damaged(MeadowError):
    def __init__(self, path: Path) -> None:
        super().__init__(f"{path} is damaged, or is not a checkpoint", "Use another checkpoint.", "input")


def load_checkpoint(path: Path) -> Checkpoint:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            if archive.zip is None or archive.zip.testzip():
                raise Damaged(path)
            state, weights = json.loads(archive["state"].tobytes()), archive["weights"]
            kept = {name.removeprefix(STRATEGY): archive[name] for name in archive.files if name.startswith(STRATEGY)}
            of_stages: dict[str, dict[str, NDArray[Any]]] = {}
            for name in archive.files:
                if name.startswith(STAGE):
                    _, stage, key = name.split(".", 2)
                    of_stages.setdefault(stage, {})[key] = archive[name]
    except (OSError, ValueError, KeyError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error):
        raise Damaged(path) from None
    formats.check_format(state, formats.CHECKPOINT, path)
    return Checkpoint(state["round"], weights, state["manifest"], state["line"], kept, of_stages)


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def path(self, number: int) -> Path:
        return self._folder / f"round-{number:06}.npz"

    def rounds(self) -> list[int]:
        names = (file.stem.removeprefix("round-") for file in self._folder.glob("round-*.npz"))
        return sorted(int(name) for name in names if name.isdecimal())

    def newest(self, at_most: float = math.inf) -> tuple[Checkpoint | None, list[int]]:
        """Return the newest whole checkpoint, and the rounds of the damaged ones after it."""
        damaged: list[int] = []
        for number in reversed(self.rounds()):
            if number <= at_most:
                try:
                    return load_checkpoint(self.path(number)), damaged
                except Damaged:
                    damaged.append(number)
        return None, damaged

    def keep_only(self, rounds: Collection[int | None]) -> None:
        for number in self.rounds():
            if number not in rounds:
                self.path(number).unlink()


def trainable_mask(manifest: Manifest) -> NDArray[np.bool_]:
    """Return which of the flat weights are trainable. The flat weights leave out the frozen tensors."""
    moving = [entry for entry in manifest if entry["kind"] != "frozen"]
    return np.repeat([e["kind"] == "trainable" for e in moving], [math.prod(e["shape"]) for e in moving])


def trainable_count(manifest: Manifest) -> int:
    return sum(math.prod(entry["shape"]) for entry in manifest if entry["kind"] == "trainable")


def as_bytes(weights: Flat) -> bytes:
    """Return the weights as they travel. An array that `np.frombuffer` made from bytes gives those, and no copy."""
    is_view = isinstance(weights.base, bytes) and len(weights.base) == weights.nbytes and weights.flags.c_contiguous
    return cast(bytes, weights.base) if is_view else weights.tobytes()


def join_pieces(pieces: Iterable[Any]) -> bytes:
    """Join bytes or contiguous arrays. Unlike `b"".join`, this never holds all the pieces beside the result."""
    stream = io.BytesIO()
    stream.writelines(pieces)
    return stream.getvalue()  # CPython hands over its buffer

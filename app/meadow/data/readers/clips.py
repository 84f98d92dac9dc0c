"""Decodes one sound file into a clip: mono, 16 bits, and of a given rate and length."""

import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from meadow.data.arrays import Array
from meadow.data.readers.wav_header import CorrectedFile, corrected_lengths

SUFFIXES = (".wav", ".wave", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff", ".au", ".caf", ".w64", ".rf64")
NOT_DECODED = (".m4a", ".aac", ".wma", ".amr", ".3gp")
FULL_SCALE = 32768
RATES = range(100, 1_000_001)
BLOCK = 4096  # frames. The block in which a compressed file is damaged is lost
SEARCHED_AT_ONCE = 1 << 16  # frames
FAINT = 16 / FULL_SCALE  # a lower peak keeps 5 bits at most
OVERLOADED = 0.01  # the share of samples that may lie beyond full scale unremarked

Remark = Literal["long", "damaged", "antiphase", "overloaded", "faint", "lost", "silent"]


class Unusable(ValueError):
    """Raised for a file that gives no clip. The message says why, and never quotes the file."""


@dataclass(frozen=True)
class Clip:
    samples: Array
    key: int  # a digest of the whole recording, which its name, its tags and the settings do not change
    recorded_rate: int
    remarks: set[Remark]


def decode_clip(file: Path, sample_rate: int, samples: int) -> Array:
    """Return `samples` int16 values: the loudest part of a long recording, or a short one followed by zeros.

    Raises Unusable, or OSError.
    """
    return read_clip(file, sample_rate, samples).samples


def why_unreadable(file: Path, error: Exception) -> str:
    return str(error) if isinstance(error, Unusable) else getattr(error, "strerror", None) or "it is damaged"


def read_clip(file: Path, sample_rate: int, samples: int, on_block: Callable[[], None] = lambda: None) -> Clip:
    """Return the clip and what was found on the way. The file is read once, in blocks."""
    import soxr

    remarks: set[Remark] = set()
    with ExitStack() as stack:
        sound = _open(file, stack, remarks)
        rate, content = sound.samplerate, hashlib.blake2b(digest_size=8)
        loudest = _Loudest(-(-samples * rate // sample_rate))
        for block in _blocks(sound, remarks):
            content.update(block.tobytes())
            loudest.add(block)
            on_block()
    if not loudest.frames:
        raise Unusable("it holds no sound")
    if loudest.frames > loudest.length:
        remarks.add("long")
    mono = _mixed(loudest.window(), remarks)
    remarks |= _level_remarks(mono)
    mono = mono.clip(-1, 1)
    mono = (mono if rate == sample_rate else soxr.resample(mono, rate, sample_rate))[:samples]
    whole = (mono * FULL_SCALE).round().clip(-FULL_SCALE, FULL_SCALE - 1).astype(np.int16)
    if not whole.any() and "silent" not in remarks:
        remarks = remarks - {"faint"} | {"lost"}
    return Clip(np.pad(whole, (0, samples - len(whole))), int.from_bytes(content.digest()), rate, remarks)


def _open(file: Path, stack: ExitStack, remarks: set[Remark]) -> Any:
    import soundfile

    if not file.stat().st_size:
        raise Unusable("it is empty")
    if lengths := corrected_lengths(file):
        remarks.add("damaged")
    source = stack.enter_context(CorrectedFile(file, lengths)) if lengths else os.fsencode(file)
    try:
        sound = stack.enter_context(soundfile.SoundFile(source))
    except soundfile.SoundFileError:
        if file.suffix.lower() in NOT_DECODED:
            raise Unusable(f"{file.suffix.lower()} is not read: convert it to WAV or FLAC") from None
        raise Unusable("it is not a sound file, or its header is damaged") from None
    # Else soundfile seeks after every block, which garbles an MP3 and fails in a FLAC of unknown length.
    sound.seekable = lambda: False
    if sound.samplerate not in RATES:
        raise Unusable(f"its sample rate is not from {RATES[0]} to {RATES[-1]:,} Hz")
    return sound


def _blocks(sound: Any, remarks: set[Remark]) -> Iterator[Array]:
    """Yield arrays of frames by channels, up to the file's end or to the first damage."""
    import soundfile

    try:
        while len(block := sound.read(BLOCK, "float32", always_2d=True)):
            if not np.isfinite(block).all():
                raise Unusable("it holds NaN or infinity")
            yield block
    except soundfile.SoundFileError:
        remarks.add("damaged")


class _Loudest:
    """Finds the `length` consecutive frames with the most energy, without keeping the whole recording."""

    def __init__(self, length: int) -> None:
        self.length, self.frames = length, 0
        self._pending: list[Array] = []
        self._searched, self._energy = 0, -1.0
        self._best: Array = np.zeros((0, 1), np.float32)

    def add(self, block: Array) -> None:
        self._pending.append(block)
        self.frames += len(block)
        if self.frames - self._searched >= max(self.length, SEARCHED_AT_ONCE):
            self._search()

    def window(self) -> Array:
        self._search()
        return self._best

    def _search(self) -> None:
        frames = np.concatenate(self._pending)
        length = min(self.length, len(frames))
        totals = np.concatenate([[0], np.einsum("ij,ij->i", frames, frames, dtype=np.float64).cumsum()])
        energies = totals[length:] - totals[:-length]
        if energies[start := int(energies.argmax())] > self._energy:
            self._energy, self._best = energies[start], frames[start : start + length].copy()
        self._pending, self._searched = [frames[-length:]], self.frames


def _mixed(frames: Array, remarks: set[Remark]) -> Array:
    """Return the mean of the channels, or the loudest channel if they cancel each other."""
    mean: Array = frames.mean(axis=1, dtype=np.float64)
    powers = frames.var(axis=0, dtype=np.float64)
    if mean.var() < powers.mean() / len(powers) / 4:  # a quarter of what unrelated channels would leave
        remarks.add("antiphase")
        # Channels of about equal power give the first, so that all files of one recorder have one polarity.
        return frames[:, np.argmax(powers >= powers.max() / 2)].astype(np.float64)
    return mean


def _level_remarks(mono: Array) -> set[Remark]:
    if not (swing := np.ptp(mono) / 2):
        return {"silent"}
    if np.mean(np.abs(mono) > 1) > OVERLOADED:
        return {"overloaded"}
    return {"faint"} if swing < FAINT else set()

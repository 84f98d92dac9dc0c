"""The last check on what a device says in a private run: a key that is not listed here never leaves."""

from collections.abc import Collection
from typing import Any

from meadow.trainer.wire import Packet

TRAINING = ("examples", "seconds", "done", "steps", "stopped_by", "computed_on", "trainer")
# By part of the reply, the keys that may leave. None allows all: the part never sees a training example.
ALLOWED: dict[str, Collection[str] | None] = {
    **dict.fromkeys(["describe", "versions", "fingerprint", "evaluate", "scores", "measure"]),
    "pending": ("image_shapes",),
    "train": TRAINING,
    "personalize": ("withheld",),
    "error": ("code", "message", "hint"),
}
TELEMETRY = ("seconds", "temperature_c", "throttled")  # memory, load and energy follow the number of examples
TIME_DIGITS = 1  # a tenth of a second, which the server could measure itself


def disclosed(reply: Packet) -> Packet:
    """Return the part of the handlers' reply that may leave the device."""
    header = {part: _only(reply.header[part], keys) for part, keys in ALLOWED.items() if part in reply.header}
    if "train" in header:
        header["train"] |= {"metrics": {}, "seconds": round(header["train"]["seconds"], TIME_DIGITS)}
    return Packet(header, _only(reply.blobs, ("weights",) if "train" in header else ()))


def disclosed_telemetry(figures: dict[str, Any], request: dict[str, Any]) -> dict[str, Any]:
    """Tuning a personal model is not private training, so nothing is said of how it went."""
    seconds = {step: round(value, TIME_DIGITS) for step, value in figures["seconds"].items()}
    return {"seconds": {}} if "personalize" in request else _only(figures, TELEMETRY) | {"seconds": seconds}


def _only(values: Any, keys: Collection[str] | None) -> Any:
    return values if keys is None else {key: value for key, value in values.items() if key in keys}

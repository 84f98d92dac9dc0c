"""Reads the results of the programs that run on a device: check.py, on_device.py and from_sources.py in export/."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from meadow.errors import MeadowError
from meadow.export.personal_weights import CODE
from meadow.text import last_lines, printable

CHECK_LIMIT = 900
CONVERT_LIMIT = 3600
CHECK_FAILED, NOT_CONVERTED = "check_failed", "not_converted"
OR_SHARED = "Its current model is unchanged, and --shared gives it the shared one."


class Finished(NamedTuple):
    status: int
    answer: dict[str, Any]  # the last line of the output, or {} if that is not a JSON object
    log: str


def finished(status: int, output: bytes, log: str) -> Finished:
    with suppress(ValueError, IndexError, TypeError):
        return Finished(status, dict(json.loads(output.splitlines()[-1])), log)
    return Finished(status, {}, log)


def read_check(done: Finished, model_format: str | None = None) -> dict[str, Any]:
    """Return the difference from the trained model, and the runtime. Raise MeadowError if the model failed."""
    with suppress(ValueError, KeyError, TypeError):
        if done.status == 0:
            return {"difference": float(done.answer["difference"]), "runtime": str(done.answer["runtime"])}
    problem = f"the model failed its check there, with status {done.status}{last_lines(done.log, 3)}"
    advice = "Run fleet deploy" if model_format == "onnx" else "Try another --format, or fleet deploy"
    raise MeadowError(problem, f"Its current model is unchanged. {advice}.", CHECK_FAILED)


def require_convertible(shared: Mapping[str, Any]) -> None:
    """Raise MeadowError unless a device can convert its personal model like the export that has these facts."""
    if shared["quantize"] == "int8":
        problem = "a personal model cannot be int8: that needs calibrating on real examples"
        raise MeadowError(problem, f"Use --quantize float16, or none. {OR_SHARED}", NOT_CONVERTED)


def read_conversion(done: Finished, model_format: str | None = None) -> bool:
    """Return whether an archive was written, which it is not for the same weights. Raise MeadowError on failure."""
    if done.status == 0 and done.answer.get("unchanged"):
        return False
    if done.status == 0 and "difference" in done.answer:
        return True
    if not isinstance(error := done.answer.get("error"), dict):
        problem = f"converting its personal model failed there, with status {done.status}{last_lines(done.log, 3)}"
        raise MeadowError(problem, OR_SHARED, NOT_CONVERTED)
    message, hint = (printable(str(error.get(key, ""))) for key in ("message", "hint"))
    if error.get("code") == CODE:
        raise MeadowError(message, f"{hint} {OR_SHARED}", CODE)
    advice = "Try another --format." if error.get("code") == "trainer_error" and model_format != "onnx" else hint
    raise MeadowError(f"its personal model was not converted: {message}", f"{advice} {OR_SHARED}", NOT_CONVERTED)


def read_build(done: Finished) -> None:
    """Raise MeadowError unless export/from_sources.py has written its archive."""
    if done.status == 0 and "difference" in done.answer:
        return
    error = done.answer.get("error")
    why = (
        printable(str(error.get("message")))
        if isinstance(error, dict)
        else f"status {done.status}{last_lines(done.log, 3)}"
    )
    hint = "Its current model is unchanged. fleet publish builds the model on your own machine instead."
    raise MeadowError(f"it could not build the model from the signed code: {why}", hint, NOT_CONVERTED)

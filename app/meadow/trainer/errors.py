"""Turns the exception of a failed request into the code, message and hint of its reply."""

import errno
import os
import re
import traceback
from pathlib import Path
from typing import Any, Dict, Optional

TITLES = {"tensorflow": "TensorFlow", "pytorch": "PyTorch", "numpy": "NumPy"}
MODELS = {"tensorflow": "a Keras model", "pytorch": "a torch.nn.Module"}
# The framework that a package belongs to.
PACKAGES = {
    **dict.fromkeys(["tensorflow", "keras", "tf_keras"], "tensorflow"),
    **dict.fromkeys(["torch", "torchvision", "torchaudio", "timm"], "pytorch"),
}
# PyTorch reports a failed allocation as a RuntimeError, in the words of its allocator or of a CUDA library.
NO_MEMORY = re.compile(r"CUDA (error: )?out of memory|DefaultCPUAllocator: |_STATUS_ALLOC_FAILED|std::bad_alloc")


class Refusal(Exception):
    """A failure with a known cause and fix. The code `input` marks a mistake in the settings, data or model."""

    def __init__(self, message: str, hint: str, code: str = "input") -> None:
        super().__init__(message)
        self.hint = hint
        self.code = code


def is_disk_full(error: BaseException) -> bool:
    return any(os.strerror(full) in str(error) for full in (errno.ENOSPC, errno.EDQUOT))  # HDF5 keeps only the text


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, MemoryError) or type(error).__name__ in ("ResourceExhaustedError", "OutOfMemoryError"):
        return True
    return isinstance(error, RuntimeError) and bool(NO_MEMORY.search(str(error)))


def not_a_model(place: str, returned: Any, framework: str) -> Refusal:
    """Return the error for a `build_model` that returned something else than a model of the run's `framework`."""
    problem = f"{place}: build_model returned {type(returned).__name__}, not {MODELS[framework]}"
    for kind in type(returned).__mro__:
        other = PACKAGES.get(kind.__module__.split(".")[0], framework)
        if other != framework and kind.__name__ in ("Module", "Model"):
            problem = f"{place}: build_model returned {MODELS[other]}, but the job's framework is {framework}"
            return Refusal(problem, _change_to(other))
    return Refusal(problem, "End it with `return model`.")


def _change_to(framework: str) -> str:
    return f"Put `framework: {framework}` at the top of fleet.yaml. On a fleet, then run fleet deploy."


def explain(
    error: BaseException, user_folder: Optional[str], has_seen_data: bool = False, framework: str = "tensorflow"
) -> Dict[str, str]:
    """Return the error's `code`, `message` and `hint`.

    With `has_seen_data`, its text may quote private data, so the message gives only its type and the user's line.
    """
    if isinstance(error, Refusal):
        return {"code": error.code, "message": str(error), "hint": error.hint}
    if is_out_of_memory(error):
        hint = "Lower training.batch_size, or use a smaller model."
        return {"code": "out_of_memory", "message": "the trainer ran out of memory", "hint": hint}
    if is_disk_full(error):
        return {"code": "disk", "message": "the disk is full", "hint": "Free some space there."}
    place = user_line(error, user_folder)
    if has_seen_data and not isinstance(error, ModuleNotFoundError):
        message = type(error).__name__ if place is None else f"{place}: {type(error).__name__}"
        hint = "Its text may quote the data, so it stays in the device's log."
        return {"code": "trainer_error" if place is None else "input", "message": message, "hint": hint}
    if place is None:
        return {"code": "trainer_error", "message": summary(error), "hint": "The trainer's log has the traceback."}
    hint = "Fix that line, and start again."
    if "URL fetch failure" in str(error):
        hint = (
            "The server fetches pretrained weights. Connect it, or put the file in the models folder of its KERAS_HOME."
        )
    if framework == "pytorch" and re.search("URLError|HTTPError|LocalEntryNotFound|OfflineMode", repr(type(error))):
        hint = "Only the server fetches pretrained weights. Connect it, or build the model without them and use --from."
    if isinstance(error, ImportError):
        hint = f"Install that package beside {TITLES[framework]}, or put the module in the model file's folder."
        other = PACKAGES.get(str(error.name), framework)
        if other != framework and isinstance(error, ModuleNotFoundError):
            problem = f"{place}: the code imports {error.name}, but the job's framework is {framework}"
            return {"code": "input", "message": problem, "hint": _change_to(other)}
    return {"code": "input", "message": f"{place}: {summary(error)}", "hint": hint}


def user_line(error: BaseException, user_folder: Optional[str]) -> Optional[str]:
    """Return the innermost line of the user's own code that led to the error, as `file:line`."""
    if user_folder is None:
        return None
    # Read from the text, since errors raised while tracing hold the user's frames only in their message.
    report = "".join(traceback.format_exception(type(error), error, error.__traceback__))
    places = re.findall(re.escape(str(Path(user_folder))) + r'/([^"\n]+?\.py)(?:", line |:)(\d+)', report)
    return ":".join(places[-1]) if places else None


def summary(error: BaseException) -> str:
    """Return the error as one line, without the colours and the dump of arguments that Keras adds."""
    text = re.sub(r"\x1b\[\d+m", "", str(error))
    text = re.split(r"Arguments received by|Call arguments received", text)[0]
    return f"{type(error).__name__}: {' '.join(text.split())[-600:]}"

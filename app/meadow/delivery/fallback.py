"""Which formats a device is offered, and when the next one is tried."""

from collections.abc import Sequence

from meadow.errors import MeadowError
from meadow.export.personal_weights import CODE as NO_PERSONAL_MODEL
from meadow.frameworks import PYTORCH, TENSORFLOW
from meadow.roles import WITHOUT_FRAMEWORK

FORMATS = ("litert", "savedmodel")
# The formats that a device's image can run, and so check.
FORMATS_OF: dict[str, tuple[str, ...]] = {TENSORFLOW: FORMATS, PYTORCH: ("onnx",)}
QUANTIZABLE = ("litert", "onnx")


def formats_for(role: str, has_gpu: bool, framework: str = TENSORFLOW) -> tuple[str, ...]:
    """Return the formats to try, best first. LiteRT is lighter, but does not use NVIDIA's GPUs."""
    formats = FORMATS_OF[framework]
    return formats[:1] if role in WITHOUT_FRAMEWORK else formats[::-1] if has_gpu else formats


class Fallback:
    """One device's way through its formats."""

    def __init__(self, formats: Sequence[str]) -> None:
        self._formats = formats
        self._failures: list[MeadowError] = []

    @property
    def format(self) -> str:
        """The format to try now."""
        return self._formats[len(self._failures)]

    def failed(self, error: MeadowError) -> None:
        """Move on to the next format. Raise MeadowError, with every reason, if there is none or none can help."""
        if error.code == NO_PERSONAL_MODEL:
            raise error
        self._failures.append(error)
        if len(self._failures) == len(self._formats):
            reasons, first = dict.fromkeys(each.message for each in self._failures), self._failures[0]
            raise MeadowError("\n  ".join(reasons), first.hint, first.code)

    def notes(self) -> list[str]:
        return [f"{self._formats[0]} was passed over: {failure.message}" for failure in self._failures]

"""Leaves out and reports a damaged file, as long as most files are good."""

from collections.abc import Callable
from pathlib import Path

from meadow.data.decoding import Decoding
from meadow.errors import InputError, MeadowError


class BadFile(InputError):
    """Raised for a file that cannot be read. The file is left out if most others are good."""

    def __init__(self, file: Path, problem: str, hint: str, quote: str = "") -> None:
        """`quote` is added to the hint, and may hold some of the file's content."""
        super().__init__(f"{file} {problem}", f"{hint} {quote}".strip())
        self._own_hint = hint
        self.reason = f"it {problem}. {hint}"

    def without_content(self) -> MeadowError:
        return InputError(self.message, self._own_hint)


def unopenable(file: Path, error: OSError) -> BadFile:
    """Return the error for a file that cannot be opened, as when it was just rotated away or its SD card is failing."""
    return BadFile(file, f"cannot be read: {error.strerror}", "Check its permissions and its disk.")


def read_each(files: list[Path], decoding: Decoding, read: Callable[[Path], None]) -> list[Path]:
    """Call `read` on each file, and return the good files. Raises BadFile if most are bad.

    The examples that `read` added before it reached the damage are kept.
    """
    bad: dict[Path, BadFile] = {}
    for file in files:
        before = decoding.total()
        try:
            read(file)
        except BadFile as error:
            bad[file] = error
            if kept := decoding.total() - before:
                decoding.leave_out(f"{decoding.shown(file)}, after {kept:,} examples", error.reason)
            else:
                decoding.unread.add(file)
                decoding.leave_out(decoding.shown(file), error.reason)
    if 2 * len(bad) > len(files):
        raise next(iter(bad.values()))
    return [file for file in files if file not in bad]

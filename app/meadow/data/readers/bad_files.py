"""A damaged file among good ones is left out and named."""

from collections.abc import Callable
from pathlib import Path

from meadow.data.decoding import Decoding
from meadow.errors import InputError, MeadowError


class BadFile(InputError):
    """A file that cannot be read. Beside good ones, it is left out."""

    def __init__(self, file: Path, problem: str, hint: str, quote: str = "") -> None:
        """`quote` ends the hint, and has some of the file's content."""
        super().__init__(f"{file} {problem}", f"{hint} {quote}".strip())
        self._own_hint = hint
        self.reason = f"it {problem}. {hint}"

    def without_content(self) -> MeadowError:
        return InputError(self.message, self._own_hint)


def unopenable(file: Path, error: OSError) -> BadFile:
    """Return the error for a file that has just been rotated away, or whose card is failing."""
    return BadFile(file, f"cannot be read: {error.strerror}", "Check its permissions and its disk.")


def read_each(files: list[Path], decoding: Decoding, read: Callable[[Path], None]) -> list[Path]:
    """Call `read` on each file, and return the good files. Raises BadFile if most are bad.

    The examples that `read` added before it came to the damage are kept.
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

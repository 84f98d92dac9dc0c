"""Errors from work on a host."""

from meadow.errors import MeadowError


class Offline(MeadowError):
    def __init__(self, message: str) -> None:
        super().__init__(message, "Check its power and its network, and run this again.", "offline")


def last_lines(text: str, count: int = 15) -> str:
    """Return the text's last lines, indented to follow an error message."""
    return "".join(f"\n    {line}" for line in text.strip().splitlines()[-count:])

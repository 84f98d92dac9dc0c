"""Errors that say what is wrong, where, and what to do."""

import errno
from typing import Any, Self


class MeadowError(Exception):
    """`code` is stable, for programs that read our JSON."""

    def __init__(self, message: str, hint: str, code: str, devices: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.devices = devices  # the reason of each, where devices are the cause
        self.message = message
        self.hint = hint
        self.code = code

    @property
    def exit_status(self) -> int:
        return 2 if self.code == "input" else 1

    def without_content(self) -> "MeadowError":
        """Return the error as it may leave a device."""
        return self

    def to_json(self) -> dict[str, Any]:
        devices = {"devices": self.devices} if self.devices else {}
        return {"code": self.code, "message": self.message, "hint": self.hint, **devices}

    @classmethod
    def from_os_error(cls, error: OSError) -> Self:
        where = f"{error.filename}: " if error.filename else ""
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            return cls(f"{where}the disk is full", "Free some space there.", "disk")
        return cls(f"{where}{error.strerror or error}", "Check the path and its permissions.", "system")


class InputError(MeadowError):
    """A mistake in the command line, the config, the data or the user's code."""

    def __init__(self, message: str, hint: str) -> None:
        super().__init__(message, hint, "input")

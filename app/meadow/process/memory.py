"""Decides when freed memory goes back to the system."""

import ctypes
from contextlib import suppress
from functools import cache


def release_freed_memory() -> None:
    """glibc keeps tens of MB of freed buffers for reuse. A large array never reuses them, and so comes on top."""
    with suppress(AttributeError):  # only glibc has it
        ctypes.CDLL(None).malloc_trim(0)


@cache
def reuse_freed_memory(megabytes: int) -> None:
    """Have glibc keep at least so much freed memory, or each message's buffers would fault their pages in again.

    It keeps twice the size of the largest block that was ever freed. This block is never touched, and so costs nothing.
    """
    bytes((megabytes << 20) // 2)

"""Frees the memory of the framework's start-up code, which never runs again. TensorFlow's is half of a trainer's."""

import ctypes
import re
from contextlib import suppress
from pathlib import Path

# Matches read-only mappings. If a page was never written and is needed again, the kernel rereads it from the file.
LIBRARY = re.compile(
    rb"^(\w+)-(\w+) r-.p .*(?:tensorflow|/libtorch).*\.so[.\d]*\n(?:[A-Z].*\n)*?Anonymous: +(\d+) ", re.MULTILINE
)
DONT_NEED = 4  # MADV_DONTNEED, which Python 3.6 does not name


def release_start_up_code() -> None:
    """Drop the resident pages of the framework's libraries.

    The kernel would otherwise evict a device's data before this code, and a small board would keep rereading the data.
    """
    with suppress(FileNotFoundError):  # only Linux has it
        for start, end, written in LIBRARY.findall(Path("/proc/self/smaps").read_bytes()):
            if not int(written):
                first, size = int(start, 16), int(end, 16) - int(start, 16)
                ctypes.CDLL(None).madvise(ctypes.c_void_p(first), ctypes.c_size_t(size), DONT_NEED)

"""Counts the copies that code makes of a large array."""

import tracemalloc


def peak_bytes(work):
    """Call `work`, and return the most memory that it held at once in Python's objects and NumPy's arrays."""
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

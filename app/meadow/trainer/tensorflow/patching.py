"""Patches a Keras object temporarily, through its `vars`, since Keras tracks `setattr`."""

from contextlib import contextmanager
from typing import Any, Dict, Iterator


@contextmanager
def replaced(holder: Dict[str, Any], values: Dict[str, Any]) -> Iterator[None]:
    """Set `values` in `holder` for the block, and then restore only those keys.

    `mock.patch.dict` restores every key, which would undo the building of an optimizer within the block.
    """
    before = {key: holder[key] for key in values if key in holder}
    holder.update(values)
    try:
        yield
    finally:
        for key in values:
            del holder[key]
        holder.update(before)

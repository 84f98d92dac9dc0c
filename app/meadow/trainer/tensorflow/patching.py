"""Changes a Keras object for a while. It goes through the object's `vars`, since Keras tracks `setattr`."""

from contextlib import contextmanager
from typing import Any, Dict, Iterator


@contextmanager
def replaced(holder: Dict[str, Any], values: Dict[str, Any]) -> Iterator[None]:
    """Restore only those keys afterwards. `mock.patch.dict` would also undo an optimizer's building itself."""
    before = {key: holder[key] for key in values if key in holder}
    holder.update(values)
    try:
        yield
    finally:
        for key in values:
            del holder[key]
        holder.update(before)

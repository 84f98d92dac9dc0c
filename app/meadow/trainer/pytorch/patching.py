"""Replaces a library's function for a while."""

import sys
from contextlib import contextmanager
from typing import Any, Callable, Iterator


@contextmanager
def replacing(module: str, name: str, wrap: Callable[[Any], Any]) -> Iterator[None]:
    """Replace a function for the block, also in each module that has imported it by name."""

    def swap(old: Any, new: Any) -> None:
        for each in list(sys.modules.values()):
            names = getattr(each, "__dict__", {})
            for alias in (name, "load_url"):  # torch.utils.model_zoo's name for load_state_dict_from_url
                if names.get(alias) is old:
                    names[alias] = new

    original = getattr(sys.modules.get(module), "__dict__", {}).get(name)
    if original is None:
        yield
        return
    wrapped = wrap(original)

    def replacement(*arguments: Any, **options: Any) -> Any:
        return wrapped(*arguments, **options)

    swap(original, replacement)
    try:
        yield
    finally:
        swap(replacement, original)
        wrapped = original  # for code that has kept the function under another name

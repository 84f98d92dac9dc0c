"""Checks that an internal of Flower or Ray exists, before Meadow replaces or uses it."""

import importlib
from types import ModuleType
from typing import Any

from meadow.errors import DependencyError


def require(owner: Any, *names: str) -> None:
    """Raise DependencyError unless `owner` has all these attributes. It is a module, its name, a class or an instance.

    Call this at start-up. Assigning to a name that has moved succeeds, and would leave Flower unpatched in silence.
    """
    if isinstance(owner, str):
        try:
            owner = importlib.import_module(owner)
        except ImportError as error:
            raise DependencyError(owner.partition(".")[0], f"{owner}.{names[0]}") from error
    for name in names:
        if not hasattr(owner, name):
            path = _full_name(owner)
            raise DependencyError(path.partition(".")[0], f"{path}.{name}")


def _full_name(owner: Any) -> str:
    if isinstance(owner, ModuleType):
        return owner.__name__
    kind = owner if isinstance(owner, type) else type(owner)
    return f"{kind.__module__}.{kind.__qualname__}"

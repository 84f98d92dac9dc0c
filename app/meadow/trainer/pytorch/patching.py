"""Replaces libraries' functions for a while."""

import sys
from contextlib import contextmanager
from typing import Any, Callable, Dict, Iterator, List, Set, Tuple

# A module, a function's name in it, and what makes the replacement from the function.
Patch = Tuple[str, str, Callable[[Any], Any]]
ALIASES = ("load_url",)  # torch.utils.model_zoo's name for load_state_dict_from_url


@contextmanager
def replacing(*patches: Patch) -> Iterator[None]:
    """Replace functions for the block, also in each module that has imported them by name."""
    in_force: Dict[Any, Any] = {}

    def replacement_of(original: Any) -> Any:  # code that keeps it after the block gets the original
        return lambda *arguments, **options: in_force.get(original, original)(*arguments, **options)

    pairs = []
    for module, name, wrap in patches:
        original = getattr(sys.modules.get(module), "__dict__", {}).get(name)
        if original is not None and original not in in_force:
            in_force[original] = wrap(original)
            pairs.append((original, replacement_of(original)))
    names = {*ALIASES, *(name for _, name, _ in patches)}
    _swap(names, pairs)
    try:
        yield
    finally:
        _swap(names, [(new, old) for old, new in pairs])
        in_force.clear()


def _swap(names: Set[str], pairs: List[Tuple[Any, Any]]) -> None:
    """Put each pair's second in place of its first, in one pass over the thousands of modules."""
    new_by_id = {id(old): new for old, new in pairs}
    for module in list(sys.modules.values()):
        members = getattr(module, "__dict__", {})
        for name in members.keys() & names:
            if id(members[name]) in new_by_id:
                members[name] = new_by_id[id(members[name])]

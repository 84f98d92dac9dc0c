"""The user's decisions on what names and shapes leave open."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from fnmatch import fnmatchcase

from meadow.errors import InputError
from meadow.text import list_names


@dataclass(frozen=True)
class LayerMap:
    layers: dict[str, str] = field(default_factory=dict)  # the source's layer for each of the model's
    new: Sequence[str] = ()  # the model's layers that keep their initial weights
    skip: Sequence[str] = ()  # the source's layers that go nowhere
    keep_order: Sequence[str] = ()  # the model's layers whose inputs the source flattened with channels last too


def named(patterns: Iterable[str], names: Sequence[str], where: str, whose: str) -> list[str]:
    """Return the `names` that the patterns match. Raise InputError for a pattern that matches none."""
    chosen = set()
    for pattern in patterns:
        if not (found := [name for name in names if name == pattern or fnmatchcase(name, pattern)]):
            raise unknown(pattern, names, where, whose)
        chosen.update(found)
    return [name for name in names if name in chosen]


def unknown(name: str, names: Sequence[str], where: str, whose: str) -> InputError:
    close = get_close_matches(name, names, 1)
    hint = f"Did you mean {close[0]}? " if close else ""
    problem = f"{where} names {name}, and the {whose} has no such layer with weights"
    return InputError(problem, f"{hint}Its layers are {list_names(list(names))}.")


def map_text(pairs: Sequence[tuple[str, str, str]], lists: dict[str, list[str]]) -> str:
    """Return a map as YAML. Each of the `pairs` is the model's layer, the source's, and a comment."""
    lines = ["layers:  # the model's layer: the source's"] if pairs else []
    lines += [f"  {_quoted(ours)}: {_quoted(theirs)}" + f"  # {note}" * bool(note) for ours, theirs, note in pairs]
    lines += [f"{key}: [{', '.join(map(_quoted, names))}]" for key, names in lists.items() if names]
    return "\n".join(lines) + "\n"


def _quoted(name: str) -> str:
    is_plain = re.fullmatch(r"[A-Za-z_][\w./]*", name) and name.lower() not in ("null", "true", "false")
    return name if is_plain else json.dumps(name)

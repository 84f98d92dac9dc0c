"""Matches a model's outputs to several targets, by their names or else by their order."""

from typing import Any, Dict, List, NamedTuple, Optional, Sequence

import numpy as np

from meadow.trainer.batches import Arrangement
from meadow.trainer.errors import Refusal


class Spelling(NamedTuple):
    """A framework's code in hints. Each has a place for `str.format`."""

    named_outputs: str  # for the entries of a dictionary
    quantities: str  # for the number of units in the last layer
    labels: str


def matched(arrangement: Arrangement, given: List[str], names: List[str], spelling: Spelling) -> Arrangement:
    """Return the arrangement in the order of the targets' `names`. `given` has the outputs' names, if they have any."""
    keys, places = arrangement.keys, _places(names, given)
    if len(keys) != len(names) or (arrangement.kind is dict and None in places):
        listed = f" ({', '.join(given)})" if given else ""
        problem = f"the model has {len(keys)} outputs{listed}, but the {len(names)} targets are {', '.join(names)}"
        raise Refusal(problem, _an_output_each(names, spelling))
    if None not in places:
        return arrangement._replace(keys=[keys[place] for place in places if place is not None])
    for at, place in enumerate(places):
        if place not in (None, at):
            problem = f"the output {names[at]!r} is not in its target's place, and not every output has a target's name"
            raise Refusal(problem, _an_output_each(names, spelling))
    return arrangement


def require_a_unit_each(output: Any, targets: List[Dict[str, Any]], spelling: Spelling) -> None:
    """Raise Refusal unless the model's one output can stand for all the targets."""
    names = [target["name"] for target in targets]
    are_quantities = all(not each["classes"] and np.prod(each["output_shape"]) == 1 for each in targets)
    if not (are_quantities or all(len(each["classes"]) == 2 for each in targets)):
        problem = f"the model has one output, but the targets {', '.join(names)} are not all single quantities"
        raise Refusal(f"{problem}, nor all of two classes", _an_output_each(names, spelling))
    if tuple(output.shape[1:]) != (len(names),):
        last = (spelling.quantities if are_quantities else spelling.labels).format(len(names))
        raise Refusal(
            f"the model's output has the shape {tuple(output.shape[1:])}, but the targets are {', '.join(names)}",
            f"End it with {last}, or give it a dictionary with an output for each target.",
        )


def _places(names: Sequence[str], given: List[str]) -> List[Optional[int]]:
    """Return where each name is in `given`. As with a table's columns, case matters only where it has to."""
    folded = [name.casefold() for name in given]
    if len(set(folded)) == len(folded) and len({name.casefold() for name in names}) == len(names):
        names, given = [name.casefold() for name in names], folded
    return [given.index(name) if name in given else None for name in names]


def _an_output_each(names: List[str], spelling: Spelling) -> str:
    entries = ", ".join(f'"{name}": ...' for name in names)
    return f"Give it an output for each target, by name: {spelling.named_outputs.format(entries)}."

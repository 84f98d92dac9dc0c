"""The form in which a reply holds metrics, and the test that a metric's states add up across devices."""

from typing import Any, Dict, Iterator, List, Mapping, Tuple

import numpy as np

MOST_VALUES = 100_000  # in all states together, so that a reply has room for them
LONGEST_VECTOR = 10_000

State = Dict[str, List[float]]  # each variable's values, by its name


def has_counted(state: Any) -> bool:
    return any(np.any(values) for values in (state.values() if isinstance(state, dict) else state))


def adds_up(first: Mapping[str, Any], whole: Mapping[str, Any], both: Mapping[str, Any]) -> bool:
    """Whether the state `both` is the sum of its parts: the `first` example, and the `whole` group twice."""
    return all(np.allclose(np.add(first[key], np.multiply(whole[key], 2)), both[key], 1e-3, 1e-6) for key in both)


def flattened(logs: Mapping[str, Any]) -> Iterator[Tuple[str, Any]]:
    for name, value in logs.items():
        yield from flattened(value) if isinstance(value, Mapping) else [(name, np.ravel(value).astype(float))]


def scalars_and_vectors(values: Mapping[str, Any]) -> Dict[str, Any]:
    return {
        "metrics": {name: float(each[0]) for name, each in values.items() if len(each) == 1},
        "vectors": {name: each.tolist() for name, each in values.items() if 1 < len(each) <= LONGEST_VECTOR},
    }

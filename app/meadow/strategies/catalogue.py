"""The built-in strategies, by the names that the settings use."""

import difflib
import inspect
from collections.abc import Mapping
from typing import Any

from pydantic import TypeAdapter, ValidationError

from meadow.strategies.fedavg import FedAvg
from meadow.strategies.fedavgm import FedAvgM
from meadow.strategies.fedopt import FedAdagrad, FedAdam, FedYogi
from meadow.strategies.fedprox import FedProx
from meadow.strategies.qfedavg import QFedAvg
from meadow.strategies.robust import Median, TrimmedMean

BUILT_IN: dict[str, type[FedAvg]] = {
    "fedavg": FedAvg,
    "fedavgm": FedAvgM,
    "fedprox": FedProx,
    "fedadam": FedAdam,
    "fedadagrad": FedAdagrad,
    "fedyogi": FedYogi,
    "qfedavg": QFedAvg,
    "median": Median,
    "trimmed_mean": TrimmedMean,
}
NEED_ONLY_THE_MEAN = ("fedavg", "fedavgm", "fedprox", "fedadam", "fedadagrad", "fedyogi")
ELEMENTWISE = (*NEED_ONLY_THE_MEAN, "median", "trimmed_mean")  # these treat each weight on its own


def check_built_in(name: str, options: Mapping[str, Any]) -> None:
    """Raise ValueError if the name or an option is wrong. The message is worded to follow the word "It"."""
    if name not in BUILT_IN:
        nearest = difflib.get_close_matches(name.lower(), BUILT_IN, 1, 0.75)
        raise ValueError(f"should be {', '.join(nearest or BUILT_IN)}, or FILE.py:CLASS for your own")
    known = inspect.signature(BUILT_IN[name]).parameters
    for key, value in options.items():
        if key not in known:
            raise ValueError(f"should leave out {key}: {name} takes {', '.join(known) or 'no arguments'}")
        try:
            TypeAdapter(known[key].annotation).validate_python(value)
        except ValidationError as invalid:
            rule = invalid.errors()[0]["msg"].removeprefix("Input should be ")
            raise ValueError(f"should have a {key} that is {rule}") from None

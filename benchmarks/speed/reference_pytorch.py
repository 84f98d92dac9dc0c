"""The reference job in PyTorch: on Meadow, on stock Flower, and as bare arithmetic."""

import sys
from functools import partial

from benchmarks.speed.reference import ROUNDS, alone, compare, meadow, stock_flower
from meadow.frameworks import PYTORCH

WARM_ROUNDS = 15  # a round of Meadow's or of a plain loop is short, so more of them are timed


def measure(repeats: int) -> str:
    bare = [sys.executable, "-m", "benchmarks.peers.bare_pytorch", str(WARM_ROUNDS)]
    contenders = [
        partial(meadow, framework=PYTORCH, rounds=WARM_ROUNDS),
        partial(alone, program=bare),
        partial(stock_flower, app="stock_pytorch_app", rounds=ROUNDS),
    ]
    return compare(contenders * repeats, PYTORCH, "No federation: a plain loop, by its fastest method")

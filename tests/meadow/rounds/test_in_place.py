"""Code for Meadow 0.2 may change the arrays that it is given, although the round loop now shares its own."""

import sys

import numpy as np
import pytest

from meadow.compat.aggregation import shipping_for
from meadow.runs.checkpoints import Checkpoint, Checkpoints
from tests.meadow.rounds.compressing_board import MANIFEST, SIZE, CompressingBoard, ManyWeights

IN_PLACE = """
from meadow.strategies import FedAvg

class Own(FedAvg):
    def step(self, weights, updates):
        for update in updates:
            update.weights[:] *= 2
        change = self.combine(updates)
        change /= 2
        change -= weights
        self.state.setdefault("v", 0 * weights)
        self.state["v"] *= 0.5
        self.state["v"] += change
        weights += self.state["v"]
        return weights
"""


@pytest.mark.parametrize("kind", ["none", "int8"])
def test_a_strategy_that_works_in_place_gives_the_same_weights(new_run, monkeypatch, kind):
    monkeypatch.setattr("meadow.rounds.run.ServerModel", ManyWeights)
    monkeypatch.setattr("meadow.aggregation.pipeline.STEP_IN_PIECES_FROM", 1)
    monkeypatch.setattr("sys.path", [*sys.path])
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    results = []
    for strategy in ("fedavgm", "own.py:Own"):
        (run := new_run(compression=kind, strategy=strategy)).strategy.mkdir()
        (run.strategy / "own.py").write_text(IN_PLACE)
        run.train({name: CompressingBoard(run.device_records / name) for name in "ab"})
        assert run.read()["status"] == "completed", run.read()["error"]
        results.append(Checkpoints(run.checkpoints).newest()[0].weights)
    assert np.abs(results[0]).max() > 1 and results[1] == pytest.approx(results[0], abs=1e-4)


@pytest.mark.parametrize("kind", ["none", "int8"])
def test_the_released_shipping_leaves_the_caller_its_arrays(kind):
    shipping = shipping_for(kind, Checkpoint(0, np.zeros(SIZE, "f4"), MANIFEST, {}))
    given = np.linspace(0, 1, SIZE, dtype="f4")
    kept = shipping.advance(Checkpoint(1, given, MANIFEST, {}))
    sent = kept.weights.tobytes()
    kept.weights[:] = 7
    assert shipping.whole == sent and (given == np.linspace(0, 1, SIZE, dtype="f4")).all()

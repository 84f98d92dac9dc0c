import numpy as np
import pytest

from meadow.aggregation.pipeline import Aggregation
from meadow.errors import MeadowError
from meadow.runs.checkpoints import Checkpoint, load_checkpoint
from meadow.settings import Strategy
from meadow.strategies import Update
from meadow.strategies.catalogue import BUILT_IN

MANIFEST = [{"kind": kind, "shape": [1]} for kind in ("trainable", "frozen", "statistic")]
START = Checkpoint(0, np.float32([0, 1]), MANIFEST, {})


def results(**weights):
    return [Update(name, np.float32(each), 1, {"loss_before": 1.0}) for name, each in weights.items()]


def own(tmp_path, body, **options):
    (tmp_path / "mine.py").write_text(f"from meadow.strategies import FedAvg\nclass Mine(FedAvg):\n    {body}\n")
    return Aggregation(Strategy(name="/laptop/mine.py:Mine", **options), tmp_path)


@pytest.mark.parametrize("name", BUILT_IN)
def test_statistics_are_averaged_and_a_resume_keeps_the_state(name, tmp_path):
    given, aggregation = results(a=[1, 0.25], b=[2, 0.75]), Aggregation(Strategy(name=name), tmp_path)
    (first := aggregation.advance(START, given)).save(tmp_path / "1.npz")
    second = aggregation.advance(first, given)
    resumed = Aggregation(Strategy(name=name), tmp_path).advance(load_checkpoint(tmp_path / "1.npz"), given)
    assert resumed.weights.tolist() == second.weights.tolist()
    assert second.weights[0] > 0
    assert second.weights[1] == 0.5


def test_a_robust_strategy_guards_the_statistics_too(tmp_path):
    given = results(a=[1, 1], b=[2, 2], c=[3, -1e9])
    assert Aggregation(Strategy(name="median"), tmp_path).advance(START, given).weights.tolist() == [2, 1]


def test_the_order_of_arrival_does_not_matter(tmp_path):
    given, aggregation = results(a=[1e20, 0], b=[-1e20, 0], c=[3, 0]), Aggregation(Strategy(), tmp_path)
    assert aggregation.advance(START, given[::-1]).weights[0] == 1


def test_the_users_class_gets_its_arguments_its_round_and_its_state(tmp_path):
    body = """def __init__(self, by): self.by = by
    def step(self, weights, updates):
        self.state["total"] = self.state.get("total", 0) + self.by * self.round
        return weights + self.state["total"]"""
    own(tmp_path, body, by=10).advance(START, results(a=[0, 0])).save(tmp_path / "1.npz")
    assert own(tmp_path, body, by=10).advance(load_checkpoint(tmp_path / "1.npz"), results(a=[0, 0])).weights[0] == 40


@pytest.mark.parametrize(
    "body, problem",
    [
        ("def step(self, w, updates): return 1 / 0", "mine.py:3: ZeroDivisionError"),
        ("def step(self, w, updates): pass", r"mine.py:Mine returned the shape \(\), not \(1,\)"),
        ("def step(self, w, updates): return w / 0", "gave NaN or infinity in round 1"),
        ("def __init__(self, needed): pass", "training.strategy: TypeError.*needed"),
        ("def __init__(self): self.state['a'] = {}", r"state\['a'\] is not a named array"),
        ("def device_options(self): return {'mu': 'high'}", "mu is 'high', not a number"),
        ("pass\nMine = 3", "not a subclass"),
    ],
)
def test_a_mistake_in_the_users_class_is_named(tmp_path, body, problem):
    with pytest.raises(MeadowError, match=problem):
        own(tmp_path, body).advance(START, results(a=[0, 0]))

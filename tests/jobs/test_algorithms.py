import numpy as np
import pytest

from meadow.runs.checkpoints import Checkpoints
from meadow.strategies.catalogue import BUILT_IN
from meadow.trainer.wire import Packet


def final_weights(run):
    return Checkpoints(run.checkpoints).newest()[0].weights


@pytest.mark.parametrize("strategy", BUILT_IN)
def test_its_defaults_learn_on_the_sample(train, strategy):
    run = train(3, model="logistic", strategy=strategy, rounds=8, batch_size=64, evaluate_fraction=0.3)
    assert run.result["metrics"]["accuracy"] > 0.6


def test_one_full_batch_step_on_every_device_is_the_centralized_step(train):
    job = {"model": "mlp", "batch_size": "full", "optimizer": "sgd", "learning_rate": 0.1, "rounds": 2}
    federated = train(4, partition={"scheme": "dirichlet", "sizes": "power_law"}, **job)
    pooled = train(4, centralized=True, **job)
    assert len(pooled.boards) == 1
    np.testing.assert_allclose(final_weights(federated), final_weights(pooled), atol=1e-6)


def test_robust_strategies_withstand_a_device_that_sends_noise(train):
    def noise(board, reply):
        size = len(reply.blobs.get("weights", b"")) // 4
        blob = np.random.RandomState(0).normal(0, 10, size).astype("<f4").tobytes()
        return Packet(reply.header, {"weights": blob}) if "train" in reply.header else reply

    def accuracy(strategy, faults):
        return train(5, faults, model="logistic", strategy=strategy, rounds=6).result["metrics"]["accuracy"]

    clean = accuracy("fedavg", {})
    assert accuracy("fedavg", {"device-5": noise}) < 0.3
    assert min(accuracy(name, {"device-5": noise}) for name in ("median", "trimmed_mean")) > clean - 0.03


def test_the_users_strategy_travels_with_the_run(train, tmp_path):
    (tmp_path / "mine.py").write_text(
        "from meadow.strategies import FedAvg\nfrom my_numbers import ONE\nclass Flat(FedAvg):\n"
        "    def __init__(self, value): self.value = value\n"
        "    def step(self, weights, updates): return weights * 0 + self.value * ONE\n"
    )
    (tmp_path / "my_numbers.py").write_text("ONE = 1")
    run = train(model="logistic", strategy={"name": "mine.py:Flat", "value": 0.5}, rounds=1, batch_size=999)
    assert set(final_weights(run)) == {0.5}
    assert sorted(file.name for file in run.strategy.iterdir()) == ["mine.py", "my_numbers.py"]

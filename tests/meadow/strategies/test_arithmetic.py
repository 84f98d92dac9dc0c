"""Each strategy against values worked by hand from its paper, and against Flower's own."""

from types import SimpleNamespace

import numpy as np
import pytest
from flwr.app import ArrayRecord, ConfigRecord, Message, Metadata, MetricRecord, RecordDict
from flwr.serverapp import strategy as flower

from meadow.rounds.metrics import average_metrics
from meadow.strategies import Update
from meadow.strategies.catalogue import BUILT_IN


def updates(*weights, examples=None, losses=None):
    examples, losses = examples or [1] * len(weights), losses or [1] * len(weights)
    return [
        Update(str(n), np.array(each, "float32", ndmin=1), examples[n], {"loss_before": losses[n]})
        for n, each in enumerate(weights)
    ]


def two_rounds(name, **options):
    """From 0, the devices agree on moving by 3, and then by -1."""
    strategy = BUILT_IN[name](**options)
    first = strategy.step(np.zeros(1), updates(3))
    return first.item(), strategy.step(first, [Update("a", first - 1, 1)]).item()


def test_fedavg_weighs_by_examples():
    assert BUILT_IN["fedavg"]().step(np.zeros(2), updates([0, 4], [8, 0], examples=[3, 1])).tolist() == [2, 3]
    assert average_metrics([({"loss": 1, "rare": 5}, 3), ({"loss": 5}, 1)]) == {"loss": 2, "rare": 5}


def test_fedavgm():
    # v = -3, and then 0.5 * -3 + 1
    assert two_rounds("fedavgm", momentum=0.5) == (3, 3.5)


ADAPTIVE = {"server_learning_rate": 1.0, "beta_1": 0.5, "tau": 4.0}  # so v starts at 16, and m is 1.5 and then 0.25


@pytest.mark.parametrize(
    "name, options, v",
    [
        ("fedadagrad", {}, (16 + 9, 25 + 1)),
        ("fedadam", {"beta_2": 0.5}, (8 + 4.5, 6.25 + 0.5)),
        ("fedyogi", {"beta_2": 0.5}, (16 - 4.5, 11.5 - 0.5)),
    ],
)
def test_adaptive_servers(name, options, v):
    first = 1.5 / (v[0] ** 0.5 + 4)
    assert two_rounds(name, **ADAPTIVE, **options) == pytest.approx((first, first + 0.25 / (v[1] ** 0.5 + 4)))


def test_yogi_raises_v_where_the_step_is_larger():
    assert two_rounds("fedyogi", **ADAPTIVE | {"tau": 1.0}, beta_2=0.5)[0] == pytest.approx(1.5 / (5.5**0.5 + 1))


def test_qfedavg():
    # L(w - w_k) = -2 and -4. Deltas: 1 * -2 and 9 * -4. h: 2 * 1 * 4 + 2 * 1 and 2 * 3 * 16 + 2 * 9.
    strategy = BUILT_IN["qfedavg"](q=2, lipschitz=2)
    assert strategy.step(np.zeros(1), updates(1, 2, losses=[1, 3])).item() == pytest.approx(38 / 124)


def test_qfedavg_with_no_q_is_the_plain_mean():
    assert BUILT_IN["qfedavg"](q=0).step(np.zeros(1), updates(1, 2, losses=[1, 3])).item() == pytest.approx(1.5)


def test_median_and_trimmed_mean_ignore_the_extremes_and_the_counts():
    five = updates([1, 9], [2, 0], [6, 1], [1e9, 2], [-1e9, 3], examples=[1, 1, 1, 10**9, 1])
    assert BUILT_IN["median"]().combine(five).tolist() == [2, 2]
    assert BUILT_IN["median"]().combine(five[:4]).tolist() == [4, 1.5]
    assert BUILT_IN["trimmed_mean"]().combine(five).tolist() == [3, 2]


def flowers_step(strategy, number, weights, given):
    nodes = SimpleNamespace(get_node_ids=lambda: [1, 2])
    strategy._construct_messages = lambda *_: []
    strategy.configure_train(number, ArrayRecord([weights.copy()]), ConfigRecord(), nodes)
    replies = [
        Message(
            RecordDict(
                {
                    "w": ArrayRecord([each.weights.copy()]),
                    "m": MetricRecord({"num-examples": each.examples, "train_loss": each.metrics["loss_before"]}),
                }
            ),
            metadata=Metadata(1, "", 2, 1, "", "", 0, 60, "train"),
        )
        for each in given
    ]
    return strategy.aggregate_train(number, replies)[0].to_numpy_ndarrays()[0]


def bias_correction(number):
    return (1 - 0.99 ** (number + 1)) ** 0.5 / (1 - 0.9 ** (number + 1))


@pytest.mark.parametrize("devices", [2, 7])
@pytest.mark.parametrize(
    "name, options, theirs, tolerance",
    [
        ("fedavg", {}, flower.FedAvg, 5e-7),
        ("fedprox", {}, lambda: flower.FedProx(proximal_mu=0.01), 5e-7),
        ("fedavgm", {"momentum": 0.9}, lambda: flower.FedAvgM(server_momentum=0.9), 1e-5),
        ("fedadagrad", {"server_learning_rate": 0.1}, flower.FedAdagrad, 1e-5),
        ("fedadam", {"server_learning_rate": 0.1}, flower.FedAdam, 1e-5),
        ("fedyogi", {"server_learning_rate": 0.01}, flower.FedYogi, 1e-5),
        ("qfedavg", {"q": 0.1, "lipschitz": 10}, lambda: flower.QFedAvg(client_learning_rate=0.1), 1e-5),
        ("median", {}, flower.FedMedian, 5e-7),
        ("trimmed_mean", {}, flower.FedTrimmedAvg, 5e-7),
    ],
)
def test_it_equals_flowers_but_for_the_documented_differences(name, options, theirs, tolerance, devices):
    random, ours, theirs = np.random.default_rng(devices), BUILT_IN[name](**options), theirs()
    weights = np.zeros(500, "float32")
    ours.state["v"] = np.zeros(500)  # Flower starts v at 0, and the paper at tau squared
    for number in (1, 2, 3):
        moved = weights + random.normal(0.3, 0.1, (devices, 500)) * random.choice([-1, 1], 500)
        given = updates(
            *moved, examples=random.integers(1, 5000, devices).tolist(), losses=random.uniform(1, 3, devices).tolist()
        )
        if name == "fedadam":  # Flower corrects a bias that the paper leaves
            ours.server_learning_rate = 0.1 * bias_correction(number)
        expected = flowers_step(theirs, number, weights, given)
        np.testing.assert_allclose(ours.step(weights.astype(float), given), expected, atol=tolerance, rtol=0)
        weights = expected.astype("float32")

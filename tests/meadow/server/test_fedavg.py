import numpy as np
import pytest
from flwr.app import ArrayRecord, Message, Metadata, MetricRecord, RecordDict
from flwr.serverapp.strategy import FedAvg

from meadow.server.fedavg import average_metrics, average_weights


def test_by_hand():
    updates = {"a": (np.float32([0, 4]), 3), "b": (np.float32([8, 0]), 1)}
    assert average_weights(updates).tolist() == [2, 3]
    assert average_metrics([({"loss": 1, "rare": 5}, 3), ({"loss": 5}, 1)]) == {"loss": 2, "rare": 5}


@pytest.mark.parametrize("devices", [1, 2, 30])
def test_it_equals_flowers_own_on_the_same_updates(devices):
    random = np.random.default_rng(devices)
    updates = {
        str(n): (random.normal(size=34826).astype("float32"), int(random.integers(1, 5000))) for n in range(devices)
    }
    replies = [
        Message(
            RecordDict(
                {"w": ArrayRecord([weights]), "m": MetricRecord({"num-examples": count, "loss": float(weights[0])})}
            ),
            metadata=Metadata(1, "", 2, 1, "", "", 0, 60, "train"),
        )
        for weights, count in updates.values()
    ]
    arrays, metrics = FedAvg().aggregate_train(1, replies)
    np.testing.assert_allclose(average_weights(updates), arrays.to_numpy_ndarrays()[0], atol=5e-7, rtol=0)
    ours = average_metrics(({"loss": float(weights[0])}, count) for weights, count in updates.values())
    assert ours == pytest.approx(dict(metrics))


def test_the_order_of_arrival_does_not_matter():
    updates = {"a": (np.float32([1e20]), 1), "b": (np.float32([-1e20]), 1), "c": (np.float32([3]), 1)}
    assert average_weights(dict(reversed(updates.items()))) == average_weights(updates) == 1

import pytest

from meadow.protocol.records import WITH_NEEDS, to_records
from tests.meadow.rounds.scripted import Board


@pytest.mark.parametrize(
    "setting",
    [
        {"target": "anomalies"},
        {"target": "labels"},
        {"label": ["a", "b"]},
        {"horizon": 3},
        {"model": "conv1d"},
        {"class_weight": "balanced"},
        {"personalize": True},
    ],
)
def test_a_device_of_0_2_cannot_join_a_job_that_it_would_train_amiss(new_run, setting):
    board = Board()
    new_run(**setting).train({"a": board})
    assert to_records(board.requests[0])["meadow"]["protocol"] == WITH_NEEDS

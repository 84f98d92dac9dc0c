import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

LINE = {"input_shape": [1], "divide_by": 1, "classes": [], "output_shape": [1]}
SGD = {"optimizer": {"name": "sgd"}, "learning_rate": 0.1}


def weights_of(reply):
    return np.frombuffer(reply.blobs["weights"], "<f4")


@pytest.mark.parametrize("batch_size", [1, "full"])
def test_fedprox_pulls_towards_where_the_round_began(bench, batch_size):
    """The bias starts at 1, with a target of 6. The gradients are -10, and then -8 + 3 * (2 - 1)."""
    bench = bench("logistic", schema=LINE, **SGD)
    bench.initialise()
    start, data = np.float32([0, 1]).tobytes(), bench.store(np.zeros((1, 1)), np.full(1, 6.0))
    biases = [weights_of(bench.train(start, data, epochs=2, batch_size=batch_size, mu=mu))[1] for mu in (3, 0, 3)]
    assert biases == pytest.approx([2.5, 2.8, 2.5])


def test_the_loss_before_training_is_reported_on_request(bench):
    bench = bench("logistic", schema=LINE, **SGD)
    bench.initialise()
    reply = bench.train(
        np.float32([0, 1]).tobytes(), bench.store(np.zeros((1, 1)), np.full(1, 6.0)), epochs=2, loss_before=True
    )
    assert (reply.header["metrics"]["loss_before"], reply.header["metrics"]["loss"]) == pytest.approx((25, 16))


def test_a_full_batch_in_pieces_is_one_large_batch(bench, bars):
    bench = bench(
        source="""
        def build_model():
            def small(x):
                tf.debugging.assert_less(tf.shape(x)[0], LIMIT[0])
                return x
            dense = L.Dense(3, kernel_regularizer="l2")
            return tf.keras.Sequential([tf.keras.Input((12, 12, 1)), L.Lambda(small), L.Flatten(), dense])
        LIMIT = [33]
        """,
        optimizer={"name": "sgd", "momentum": 0.9},
    )
    start, data = bench.initialise(), bench.store(*bars)
    in_pieces = bench.train(start, data, epochs=3, batch_size="full")
    bench.model.layers[0].function.__globals__["LIMIT"][0] = 999
    at_once = bench.train(start, data, epochs=3, batch_size=150)
    assert in_pieces.header["examples"] == 150
    np.testing.assert_allclose(weights_of(in_pieces), weights_of(at_once), atol=1e-6)


@pytest.mark.slow
def test_two_replicas_give_the_weights_that_one_gives(tmp_path):
    """In a process of its own, since a CPU can be divided only before TensorFlow's first operation."""
    script = str(Path(__file__).with_name("two_replicas.py"))
    rows = [
        line.split() for line in subprocess.check_output([sys.executable, script, str(tmp_path)]).decode().splitlines()
    ]
    assert [row[0] for row in rows] == ["CPU:0+CPU:1"] * 6
    assert max(float(difference) for row in rows for difference in row[1:]) < 1e-5

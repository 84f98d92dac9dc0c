"""Runs with `compression`, on devices that stay up."""

import numpy as np
import pytest

from meadow.protocol.records import size_of
from meadow.runs.checkpoints import Checkpoints
from meadow.trainer.wire import Packet
from tests.support import small_images


@pytest.fixture
def run(train, tmp_path):
    data = str(small_images(tmp_path / "data.npz"))
    job = {"data": data, "model": "mlp", "rounds": 4, "optimizer": "sgd", "stay_up": True}
    return lambda **settings: train(**job | settings)


def sent(run, name):
    """How the weights travelled in each exchange."""
    requests = [request for request in run.boards[name].received if "describe" not in request.header]
    return [next(iter(request.blobs.keys() & {"weights", "packed"}), "held") for request in requests]


def final(run):
    return Checkpoints(run.checkpoints).newest()[0].weights


def in_exchange(number, act):
    def fault(board, reply):
        trained = sum("train" in request.header for request in board.received)
        return act(board, reply) or reply if trained == number and "train" in reply.header else reply

    return fault


@pytest.mark.parametrize("kind, share", [("on", 0.27), ("float16", 0.52)])
def test_it_takes_fewer_bytes_from_round_2_and_ends_near_float32(run, kind, share):
    sizes = []
    count = {"device-1": lambda board, reply: sizes.append(size_of(board.received[-1]) + size_of(reply)) or reply}
    plain, small = run(faults=count), run(compression=kind, faults=count)
    assert sent(small, "device-1") == ["weights"] + ["packed"] * 4
    assert max(sizes[8:11]) < share * min(sizes[2:5])
    assert abs(final(small) - final(plain)).max() < 1e-3
    assert small.result["metrics"] == pytest.approx(plain.result["metrics"], abs=0.01)


def test_the_run_keeps_the_very_weights_that_the_devices_scored(run):
    done = run(compression="int8")
    assert done.boards["device-1"].device._stages["compression"]._held.tobytes() == final(done).tobytes()


@pytest.mark.parametrize("kind, then", [("int8", ["packed", "weights"]), ("float16", ["packed"])])
def test_a_restarted_device_counts_in_the_next_round(run, kind, then):
    done = run(compression=kind, faults={"device-1": in_exchange(2, lambda board, _: board.device.close())})
    assert sent(done, "device-1") == ["weights", "packed", *then, "packed", "packed"]
    assert all("examples" in line["devices"]["device-1"]["train"] for line in done.read_rounds())


def test_a_device_that_missed_a_round_gets_whole_weights_at_once(run):
    done = run(compression="int8", devices=3, fraction=0.34, evaluate_fraction=0, rounds=8)
    last, expected = None, []
    for line in done.read_rounds():
        (name,) = (name for name, device in line["devices"].items() if "examples" in device["train"])
        expected.append((name, "packed" if name == last else "weights"))
        last = name
    assert {how for _, how in expected} == {"packed", "weights"}
    for name in done.boards:
        assert sent(done, name) == [how for who, how in expected if who == name]


def test_a_device_that_keeps_nothing_gets_whole_weights_and_sends_few_bytes(run):
    replies = []
    done = run(compression="int8", stay_up=False, faults={"device-1": lambda _, reply: replies.append(reply) or reply})
    assert sent(done, "device-1") == ["weights"] * 5
    assert [list(reply.blobs) for reply in replies if "train" in reply.header] == [["packed"]] * 4


@pytest.mark.parametrize("how, reason", [("cut", "wrong shape"), ("nan", "NaN")])
def test_a_bad_compressed_update_is_rejected_by_name(run, how, reason):
    def spoil(board, reply):
        stage = board.device._stages["compression"]
        diverged = (
            stage.write_reply(Packet({}, {"weights": (stage._held * np.nan).tobytes()}), {}) if how == "nan" else None
        )
        packed = diverged.blobs["packed"] if diverged else reply.blobs["packed"][:99]
        return Packet(reply.header, {"packed": packed})

    done = run(compression="int8", faults={"device-1": in_exchange(2, spoil)})
    parts = [line["devices"]["device-1"]["train"] for line in done.read_rounds()]
    assert [part.get("left_out") for part in parts] == [None, "rejected", None, None]
    assert reason in parts[1]["reason"]

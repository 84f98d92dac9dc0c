"""Runs with `compression`, on devices that stay up."""

import shutil

import numpy as np
import pytest

from meadow.client.carried_residuals import store_residual, with_residual
from meadow.client.simulation_worker import Worker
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


@pytest.mark.parametrize("kind, share, off", [("on", 0.27, 1e-3), ("float16", 0.52, 1e-3), ("sparse", 1 / 40, 5e-3)])
def test_it_takes_fewer_bytes_from_round_2_and_ends_near_float32(run, kind, share, off):
    sizes = []
    count = {"device-1": lambda board, reply: sizes.append(size_of(board.received[-1]) + size_of(reply)) or reply}
    plain, small = run(faults=count), run(compression=kind, faults=count)
    assert sent(small, "device-1") == ["weights"] + ["packed"] * 4
    assert max(sizes[8:11]) < share * min(sizes[2:5])
    assert abs(final(small) - final(plain)).max() < off
    if kind == "sparse":  # it lags behind, here by less than a round
        assert small.result["metrics"]["loss"] < plain.read_rounds()[-2]["metrics"]["loss"]
    else:
        assert small.result["metrics"] == pytest.approx(plain.result["metrics"], abs=0.01)


def test_the_run_keeps_the_very_weights_that_the_devices_scored(run):
    done = run(compression="int8")
    assert (done.device_records / "device-1/compression/held").read_bytes().endswith(final(done).tobytes())


@pytest.mark.parametrize("kind, then", [("int8", ["packed", "weights"]), ("float16", ["packed"])])
def test_a_device_that_lost_its_files_counts_in_the_next_round(run, kind, then):
    wipe = in_exchange(2, lambda board, _: shutil.rmtree(board.identity.records))
    done = run(compression=kind, faults={"device-1": wipe})
    assert sent(done, "device-1") == ["weights", "packed", *then, "packed", "packed"]
    assert all("examples" in line["devices"]["device-1"]["train"] for line in done.read_rounds())


def test_sampled_devices_get_whole_weights_once_and_train_as_those_that_share_a_worker(run):
    job = {"compression": "sparse", "devices": 3, "fraction": 0.34, "evaluate_fraction": 0, "rounds": 8}
    done = run(**job)
    for name in done.boards:
        assert [how for how in sent(done, name)[1:] if how != "packed"] == []
    assert any("packed-2" in request.blobs for board in done.boards.values() for request in board.received)
    assert final(run(**job, stay_up=False)).tobytes() == final(done).tobytes()


def test_a_device_that_keeps_nothing_gets_whole_weights_and_sends_few_bytes(run):
    replies = []
    done = run(compression="int8", stay_up=False, faults={"device-1": lambda _, reply: replies.append(reply) or reply})
    assert sent(done, "device-1") == ["weights"] * 5
    assert [list(reply.blobs) for reply in replies if "train" in reply.header] == [["packed"]] * 4


@pytest.mark.parametrize("kind, how, reason", [("int8", "cut", "wrong shape"), ("sparse", "nan", "NaN")])
def test_a_bad_compressed_update_is_rejected_by_name(run, kind, how, reason):
    def spoil(board, reply):
        codec = board.device._stages["compression"]._codec
        diverged = np.full(codec.size, np.nan, "f4")
        packed = codec.pack(diverged, diverged) if how == "nan" else reply.blobs["packed"][:99]
        return Packet(reply.header, {"packed": packed})

    done = run(compression=kind, faults={"device-1": in_exchange(2, spoil)})
    parts = [line["devices"]["device-1"]["train"] for line in done.read_rounds()]
    assert [part.get("left_out") for part in parts] == [None, "rejected", None, None]
    assert reason in parts[1]["reason"]


def test_it_works_with_signatures_privacy_and_personal_models(run):
    done = run(compression="sparse", signed=True, privacy={"epsilon": 50}, personalize=True, model="logistic", rounds=3)
    assert all("examples" in device["train"] for line in done.read_rounds() for device in line["devices"].values())
    assert (
        "after"
        in [each for each in done.boards["device-1"].received if "train" in each.header][-1].header["compression"]
    )
    assert [path.name[-8:] for path in done.device_records.glob("device-1/compression/run-*")] == ["-private"]


def test_workers_on_other_machines_get_each_device_s_residual(run, tmp_path):
    done = run(compression="sparse", stay_up=False, faults={"device-1": keep_replies(replies := [])})
    board, workers = done.boards["device-1"], [Worker(tmp_path), Worker(tmp_path)]
    for number, (request, expected) in enumerate(zip(board.received, replies, strict=True)):
        request = Packet(request.header | {"shares": str(board.data.parent)}, request.blobs)
        carried = with_residual(request, records := tmp_path / "on-the-server")
        for worker in workers if "train" not in request.header or "model" in request.blobs else [workers[number % 2]]:
            store_residual(request, reply := worker.answer("device-1", carried), records)
            assert reply.blobs == expected.blobs
    assert len(list(records.glob("compression/*/*"))) == 2


def keep_replies(replies):
    return lambda _, reply: replies.append(reply) or reply

"""Runs with `compression`, on devices that stay up."""

import errno
import shutil

import keras
import numpy as np
import pytest

from fleet.report.page import page
from fleet.report.run import read_run
from meadow.aggregation import device_files
from meadow.client.carried_residuals import store_residual, with_residual
from meadow.client.evaluator import Evaluator
from meadow.client.simulation_worker import Worker
from meadow.protocol.records import size_of
from meadow.rounds.run import execute_run
from meadow.runs.checkpoints import Checkpoints
from meadow.trainer.wire import Packet
from tests.jobs.comparison.conftest import as_json, blobs, fleet  # noqa: F401
from tests.jobs.conftest import Board, said_in
from tests.meadow.rounds.scripted import ScriptedLink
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


def test_a_worker_that_shares_the_server_s_disk_leaves_its_residuals_there(run, tmp_path):
    done = run(compression="sparse", stay_up=False, faults={"device-1": keep_replies(replies := [])})
    board, worker, records = done.boards["device-1"], Worker(tmp_path), tmp_path / "shared"
    for request, expected in zip(board.received, replies, strict=True):
        request = Packet(request.header | {"shares": str(board.data.parent), "records": str(records)}, request.blobs)
        for _ in range(2):  # as after a restart of the server
            reply = worker.answer("device-1", with_residual(request, records / "device-1"))
            store_residual(request, reply, records / "device-1")
            assert reply.blobs == expected.blobs


@pytest.mark.parametrize("kind", ["sparse", *(pytest.param(k, marks=pytest.mark.slow) for k in ("int8", "float16"))])
def test_a_full_or_unwritable_disk_changes_no_bit_and_is_named(run, monkeypatch, kind):
    def sync(path):
        if "device-2" in path.parts and path.name in ("2-draft", "3-draft"):
            raise OSError(errno.ENOSPC, "No space left on device")

    def block(board, reply):
        if "describe" in reply.header:
            board.identity.records.mkdir(parents=True, exist_ok=True)
            (board.identity.records / device_files.FOLDER).touch()  # permissions would not stop root
        return reply

    expected = run(compression=kind)
    monkeypatch.setattr(device_files, "sync", sync)
    done = run(compression=kind, faults={"device-1": block})
    assert final(done).tobytes() == final(expected).tobytes() and "Warning" not in expected.said
    assert sent(done, "device-1") == sent(expected, "device-1")
    assert done.said.count("on device-1, the disk cannot be written, and the residual") == 1
    assert done.said.count("on device-1, the disk cannot be written, and the latest weights") == (kind != "float16")
    assert done.said.count("on device-2, the disk is full, and the residual") == 1
    assert not list(done.device_records.rglob("*-draft"))


def test_later_runs_without_compression_clear_a_device_s_files(fleet, monkeypatch):  # noqa: F811
    ids = (f"20270101-00000{second}-abcd" for second in range(4))  # real ones could share a second
    monkeypatch.setattr("tests.jobs.comparison.conftest.new_run_id", lambda: next(ids))
    fleet.arrays("pi", *blobs(60, 0))
    folder, left = fleet.folder / "pi/records/compression", []
    for kind in ("int8", "none", "none", "none"):
        fleet.train(compression=kind, rounds=2)
        left.append(sum(path.is_file() for path in folder.rglob("*")))
    assert left[:2] == [2, 1] and not folder.exists()


@pytest.mark.slow
def test_sparse_with_patience_a_device_that_only_evaluates_and_the_report(fleet):  # noqa: F811
    for seed, name in enumerate(["a", "b"]):
        fleet.arrays(name, *blobs(80, seed, noise=2))
    x, y = blobs(80, 2, noise=2)
    fleet.arrays("small", x, y)
    fleet.boards["small"] = Board(Evaluator(fleet.folder / "small"), fleet.boards["small"].data, as_json)
    job = {"model": "mlp", "compression": "sparse", "rounds": 12, "epochs": 5, "min_devices": 2, "evaluate_every": 1}
    done = fleet.train(**job, patience=1)
    record, lines = done.read(), done.read_rounds()
    assert record["model_round"] < len(lines) < 12
    best = lines[record["model_round"] - 1]
    assert record["metrics"] == pytest.approx(best["metrics"])

    for line in lines:
        assert line["devices"]["small"]["evaluate"]["examples"] == 80
    outputs = keras.saving.load_model(done.model).predict(x, verbose=0)
    assert best["devices"]["small"]["evaluate"]["metrics"]["accuracy"] == pytest.approx((outputs.argmax(1) == y).mean())
    assert not any("compression" in request.header for request in fleet.boards["small"].received)
    assert b"sparse" in page([read_run(done, "run")], {"run": []}, None)

    done.requeue(settings=record["settings"] | {"patience": None, "rounds": (rounds := len(lines) + 2)})
    del fleet.boards["small"]
    execute_run(done, ScriptedLink(fleet.boards), fleet.state.cache)
    assert final(done).tobytes() == final(fleet.train(**job | {"rounds": rounds})).tobytes()
    assert "Warning" not in said_in(done)


def keep_replies(replies):
    return lambda _, reply: replies.append(reply) or reply

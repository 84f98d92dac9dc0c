"""Data whose read never returns, as on a stale network mount. A named pipe without a writer does that."""

import os

import pytest

from meadow.client.device import Device
from meadow.data.options import Reading
from meadow.data.readers import npz
from meadow.process.trainer import CPU_ONLY, Trainer
from meadow.trainer.wire import Packet
from tests.support import contents, small_images, wait_for


@pytest.fixture
def blocked(tmp_path, monkeypatch):
    """Data whose first read blocks until the test opens the pipe."""
    monkeypatch.setattr("meadow.data.preparation.STOPPING_TIME", 0.05)
    monkeypatch.setattr(Trainer, "start", lambda trainer: None)
    os.mkfifo(pipe := tmp_path / "pipe")
    data, opened, woken = small_images(tmp_path / "data.npz"), [], []

    def names_to_read(*arguments, read=npz._names_to_read):
        if not opened:
            opened.append(True)
            woken.append(pipe.read_bytes())
        return read(*arguments)

    def wake():
        pipe.write_bytes(b"")
        wait_for(lambda: woken)

    monkeypatch.setattr(npz, "_names_to_read", names_to_read)
    return data, wake


def describe(device, path, run, limit):
    options = {"load_data_in": None, "limit": limit, "target": "auto", "reading": Reading().model_dump(mode="json")}
    header = {"run": run, "inputs": {}, "gpu": CPU_ONLY, "data": options, "describe": {"wait": 0.02}}
    return device.answer(Packet(header, {}), path).header


def answer(*arguments):
    return wait_for(lambda: "pending" not in (reply := describe(*arguments)) and reply)


@pytest.mark.parametrize("stays_up", [True, False])
def test_a_node_gives_up_at_the_limit_and_serves_the_next_run(blocked, tmp_path, stays_up):
    (data, wake), device = blocked, Device(tmp_path / "cache", stays_up)
    assert answer(device, data, "first", 0.5)["error"]["code"] == "slow_data"
    assert answer(device, data, "second", 600)["describe"]["train"] == 192
    decoded = contents(tmp_path / "cache")
    wake()
    device.close()
    assert contents(tmp_path / "cache") == decoded


def test_a_new_run_does_not_wait_for_the_last_ones_blocked_read(blocked, tmp_path):
    (data, wake), device = blocked, Device(tmp_path / "cache", True)
    wait_for(lambda: "pending" in describe(device, data, "first", 600) and list(tmp_path.glob("cache/data/*/draft-*")))
    assert answer(device, data, "second", 600)["describe"]["train"] == 192
    wake()

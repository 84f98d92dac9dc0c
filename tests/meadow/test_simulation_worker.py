import io

import numpy as np

from meadow.client.simulation_worker import Worker
from meadow.data.options import Reading
from meadow.data.prepare import prepare
from meadow.data.share_files import write_npz
from meadow.process.trainer import CPU_ONLY, Trainer
from meadow.protocol.batch import pack, unpack
from meadow.trainer.wire import Packet


def test_a_batch_holds_a_shared_blob_once():
    packets = {name: Packet({"for": name}, {"weights": b"same", "own": name.encode()}) for name in "ab"}
    assert sorted(pack(packets).blobs.values()) == [b"a", b"b", b"same"]
    assert unpack(pack(packets)) == packets


def test_a_share_that_was_sent_is_used_as_it_is(tmp_path, monkeypatch):
    monkeypatch.setattr(Trainer, "start", lambda _: None)
    np.savez(tmp_path / "d.npz", x=np.zeros(9), y=np.arange(9))
    write_npz(prepare(tmp_path / "d.npz", tmp_path, Reading(holdout=0)), share := io.BytesIO())
    data = {"load_data_in": "task.py", "reading": {"holdout": 0.5}, "limit": 60, "target": "auto"}
    header = {"shares": "/elsewhere", "inputs": {}, "run": "1", "gpu": CPU_ONLY, "data": data, "describe": {"wait": 1}}
    worker = Worker(tmp_path)
    assert worker.answer("a", Packet(header, {})).header == {"missing_share": True}
    described = worker.answer("a", Packet(header, {"share": share.getvalue()})).header["describe"]
    assert (described["train"], described["test"]) == (9, 0)

"""A release's own code, run against today's: as a program that uses our classes, as a server, and as a device."""

import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from flwr.app import ConfigRecord, RecordDict

from meadow.aggregation.codec import Codec
from meadow.aggregation.stages import STAGES
from meadow.protocol.batch import pack
from meadow.protocol.records import from_records, to_records
from meadow.protocol.requests import Request
from meadow.rounds.exchange import Exchange
from meadow.trainer.wire import Packet
from tests.jobs.conftest import train  # noqa: F401
from tests.meadow.rounds.conftest import new_run  # noqa: F401
from tests.meadow.rounds.scripted import Board, FourWeights, ScriptedLink
from tests.support import small_images

pytestmark = pytest.mark.processes

OLD_DEVICE = """
import json, sys
from flwr.app import ConfigRecord, Context, Message, Metadata, RecordDict
from meadow.client.app import handle
metadata = Metadata(1, "1", 1, 2, "", "", 0, 1e12, "query")
message = Message(RecordDict({"meadow": ConfigRecord(json.load(sys.stdin))}), metadata=metadata)
reply = handle(message, Context(1, 2, {}, RecordDict(), {}))
print(json.dumps(dict(reply.content["meadow"])))
"""
OLD_SERVER = """
import json, sys
from meadow.server.replies import read_evaluation
from meadow.trainer.wire import Packet
print(read_evaluation(Packet(json.load(sys.stdin), {})))
"""


def in_the_release(release, program, given):
    command, text = [sys.executable, "-P", "-c", program], json.dumps(given)
    return subprocess.check_output(command, input=text, env=os.environ | release, text=True)


@pytest.mark.parametrize("own_loop", [False, True])
@pytest.mark.parametrize("settings", [{"strategy": "fedadam", "fraction": 0.6}, {"strategy": "median"}])
def test_its_way_to_assemble_a_run_works_with_todays_classes(release, new_run, own_loop, settings):  # noqa: F811
    """Its conduct.py builds an Exchange, Members and a Quorum. Its rounds.py adds a Duty, a Harvest and Shipping."""
    source = Path(release["PYTHONPATH"], "meadow/server")
    program = runpy.run_path(str(source / "conduct.py"))["conduct"]
    program.__globals__["ServerModel"] = FourWeights
    if own_loop:
        program.__globals__["run_rounds"] = runpy.run_path(str(source / "rounds.py"))["run_rounds"]

    def boards():
        return {"a": Board(1, 10), "b": Board(0.3, 25), "c": Board(0.01, 7)}

    def story(run):
        return run.weight(), run.devices.read_text(), [(each["metrics"], each["devices"]) for each in run.read_rounds()]

    program(run := new_run(**settings), ScriptedLink(boards()), run.path / "cache")
    assert story(run) == story(new_run(**settings).train(boards()))


def test_its_duty_sends_any_arguments():
    from meadow.server.duty import Duty

    duty = Duty("train", 1, 1, 1, len, lambda name: {"epochs": 2, "mine": name}, print)
    assert Exchange._encode(Request(train=duty.request_for("a"))).header == {"train": {"epochs": 2, "mine": "a"}}


def test_its_compression_classes_still_round_trip():
    from meadow.client.held_weights import HeldWeights
    from meadow.server.checkpoints import Checkpoint
    from meadow.server.shipping import shipping_for

    start = Checkpoint(0, np.zeros(4, "<f4"), [{"kind": "trainable", "shape": [4]}], {})
    server, device, trained = shipping_for("int8", start), HeldWeights("int8", start.manifest), [1, -1, 0.5, 0]
    assert device.receive(server.request("a")) == bytes(16)
    reply = server.receive("a", Packet({}, {"packed": device.pack(np.float32(trained).tobytes())}))
    assert np.frombuffer(reply.blobs["weights"], "<f4") == pytest.approx(trained, abs=0.01)


@pytest.mark.parametrize("kind", ["int8", "float16"])
def test_its_codec_and_todays_read_each_other_bit_for_bit(release, kind):
    old = runpy.run_path(str(Path(release["PYTHONPATH"], "meadow/compression.py")))["Codec"]
    kinds = {"trainable": 70_001, "statistic": 5, "frozen": 9}
    manifest = [{"kind": each, "shape": [size]} for each, size in [*kinds.items(), *kinds.items()]]
    codecs, (weights, base) = (old(kind, manifest), Codec(kind, manifest)), np.float32(np.random.randn(2, 140_012))
    assert (
        len({reader.unpack(writer.pack(weights, base), base).tobytes() for reader in codecs for writer in codecs}) == 1
    )


def test_its_device_is_refused_by_name_when_the_run_needs_a_new_stage(release, new_run, monkeypatch):  # noqa: F811
    class Old(Board):
        def answer(self, request):
            head = to_records(Packet(request.header, {}))["meadow"]
            answer = json.loads(in_the_release(release, OLD_DEVICE, dict(head)))
            return from_records(RecordDict({"meadow": ConfigRecord(answer)}))

    # Its node has no data here, and says so if it reads the request at all.
    assert "Refused old: its node was started without data" in new_run().train({"a": Board(), "old": Old()}).notices()
    sparse = new_run(compression="sparse").train({"a": Board(), "old": Old()})
    assert "Refused old: its Meadow is too old" in sparse.notices()
    monkeypatch.setitem(STAGES, "masking", "meadow.aggregation.stages:Stage")
    run = new_run().train({"a": Board(), "old": Old()})
    assert "Refused old: its Meadow is too old for what the run needs. Run fleet deploy" in run.notices()
    assert run.weight() == 3


def test_its_simulation_worker_refuses_a_batch_that_needs_a_new_stage(release):
    head = to_records(pack({"a": Packet({"needs": ["masking", "train"]}, {})}))["meadow"]
    assert json.loads(json.loads(in_the_release(release, OLD_DEVICE, dict(head)))["json"]) == [{}, {}]


def test_its_server_accepts_the_replies_of_todays_device(release, train, tmp_path):  # noqa: F811
    board = train(1, data=str(small_images(tmp_path / "data.npz")), model="logistic", rounds=1).boards["device-1"]
    header, blobs = board.received[-1]
    assert board.device.answer(Packet(header, blobs), board.data).header["evaluate"]["trainer"].keys() == {
        "pid",
        "tensorflow",
    }
    del header["needs"]
    reply = board.device.answer(Packet(header, blobs), board.data)
    assert in_the_release(release, OLD_SERVER, reply.header).startswith("Result(")

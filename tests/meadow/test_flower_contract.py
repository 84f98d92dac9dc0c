"""What meadow/flower/ relies on, against a real SuperLink. Run these first when the version of Flower changes."""

import os
import time
from contextlib import closing, suppress
from types import SimpleNamespace

import pytest
from flwr.app import Message
from flwr.clientapp import ClientApp
from flwr.common.serde import run_from_proto
from flwr.proto.runtime_pb2 import PullTaskInputRequest
from flwr.supercore.task_identity import TaskIdentity
from flwr.superlink.grid import HttpGrid

from meadow.client.journal import Journal
from meadow.client.node import Node
from meadow.flower import runtime_link
from meadow.flower.node_api import Answer, NodeApi, NotJoined, Unreachable
from meadow.keys import Certificates, device_key, public_line
from meadow.protocol import CHUNK_BYTES, HEAD, from_records, to_records
from meadow.server.launcher import Launcher
from meadow.server.link import OFFLINE, Failure
from meadow.server.roster import Roster
from meadow.trainer.wire import Packet

pytestmark = pytest.mark.processes
HELLO = Packet({"pace": [0.05, 10]}, {"weights": b"1234"})


@pytest.fixture(scope="module")
def launcher(tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    (folder / "roster").mkdir()
    with closing(Launcher(folder, folder, Roster(folder / "roster"), None, folder)) as launcher:
        launcher.start()
        yield launcher


@pytest.fixture
def fleet(launcher, tmp_path):
    """A Link as a ServerApp would have it, and the joined device `pi`."""
    key = device_key(tmp_path / "key")
    launcher._roster.path("pi").write_bytes(public_line(key))
    launcher.tend()
    run_id, token = launcher._control.start_run()
    grid = HttpGrid(launcher.address, root_certificates=launcher.certificates.ca.read_bytes(), token=token)
    task = grid._runtime_client.PullTaskInput(PullTaskInputRequest())
    TaskIdentity.task_id, TaskIdentity.run_id, TaskIdentity.node_id = task.task_id, run_id, task.context.node_id
    grid.set_run(run_from_proto(task.run))

    def connect(key=key, ca=launcher.certificates.ca):
        return NodeApi(launcher.address, ca, key)

    api, link = connect(), runtime_link.RuntimeLink(grid, launcher._roster)
    api.join(0, 10)
    assert link.devices() == ({"pi"}, {"pi"})
    yield SimpleNamespace(link=link, api=api, connect=connect)
    launcher._control.stop_run(run_id)


def echo(api):
    delivery = api.take()
    message = api.fetch(delivery)
    return Answer(delivery, Message(to_records(from_records(message.content)), reply_to=message))


@pytest.mark.parametrize("size, objects", [(100_000, 3), (2 * CHUNK_BYTES + 1, 6)])
def test_a_packet_goes_there_and_back_in_few_objects(fleet, size, objects):
    packet = Packet({"train": {"epochs": 1}}, {"weights": os.urandom(size), "empty": b""})
    fleet.link.send({"pi": packet}, 60)
    assert len(fleet.api.send(echo(fleet.api)).upload.objects) == objects
    assert list(fleet.link.poll()) == [("pi", packet)]
    assert list(fleet.link.poll()) == []


def test_an_unregistered_key_is_refused(fleet, tmp_path):
    with pytest.raises(NotJoined):
        fleet.connect(key=device_key(tmp_path / "other")).join(fleet.api.node_id, 10)


def test_a_key_taken_off_the_roster_is_refused(fleet, launcher):
    launcher._roster.path("pi").unlink()
    launcher.tend()
    with pytest.raises(NotJoined):
        fleet.api.take()


def test_a_server_of_another_ca_is_refused(fleet, tmp_path):
    (other := Certificates(tmp_path / "tls")).issue([])
    with pytest.raises(Unreachable, match="CERTIFICATE_VERIFY_FAILED"):
        fleet.connect(ca=other.ca).join(0, 10)


def test_only_its_saved_id_lets_a_node_rejoin_while_it_counts_as_online(fleet):
    with pytest.raises(NotJoined):
        fleet.connect().join(0, 10)
    (restarted := fleet.connect()).join(fleet.api.node_id, 10)
    assert restarted.take() is None


@pytest.mark.parametrize("error", [60, -86400, -8e8])
def test_a_node_with_a_wrong_clock_is_heard(fleet, error):
    fleet.link.send({"pi": HELLO}, 60)
    fleet.api._signer._offset += error
    message = fleet.api.fetch(delivery := fleet.api.take())
    reply = Message(to_records(HELLO), reply_to=message)
    reply.metadata.created_at += error
    fleet.api.send(Answer(delivery, reply))
    assert list(fleet.link.poll()) == [("pi", HELLO)]
    assert fleet.api.server_time() == pytest.approx(time.time(), abs=5)


def cut_upload(fleet, monkeypatch):
    def cut(request):
        raise ValueError("the line went dead")

    fleet.link.send({"pi": HELLO}, 60)
    answer = echo(fleet.api)
    with monkeypatch.context() as patch, pytest.raises(Unreachable):
        patch.setattr(fleet.api._client, "PushObject", cut)
        fleet.api.send(answer)
    assert list(fleet.link.poll()) == []
    return answer


def test_a_half_uploaded_reply_blocks_nothing_and_can_be_finished(fleet, monkeypatch):
    fleet.api.send(cut_upload(fleet, monkeypatch))
    assert list(fleet.link.poll()) == [("pi", HELLO)]


def test_an_upload_that_stalls_is_given_up(fleet, monkeypatch):
    cut_upload(fleet, monkeypatch)
    monkeypatch.setattr(runtime_link, "STALL_LIMIT", 0)
    assert list(fleet.link.poll()) == [("pi", Failure("cut_off", "its upload stalled"))]


def test_a_withdrawn_request_is_not_delivered_and_a_late_reply_does_not_count(fleet):
    fleet.link.send({"pi": HELLO}, 60)
    late = echo(fleet.api)
    fleet.link.withdraw()
    fleet.link.send({"pi": HELLO}, 60)
    fleet.api.send(late)
    assert list(fleet.link.poll()) == []
    fleet.link.withdraw()
    assert fleet.api.take() is None


def test_a_node_that_leaves_is_not_waited_for(fleet):
    fleet.link.send({"pi": HELLO}, 60)
    fleet.api.leave()
    assert list(fleet.link.poll()) == [("pi", OFFLINE)]
    assert fleet.link.devices() == ({"pi"}, set())


def test_a_reply_of_another_protocol_is_rejected_with_the_fix(fleet):
    fleet.link.send({"pi": HELLO}, 60)
    (records := to_records(HELLO))[HEAD]["protocol"] = 99
    delivery = fleet.api.take()
    fleet.api.send(Answer(delivery, Message(records, reply_to=delivery.envelope)))
    assert "protocol 99" in dict(fleet.link.poll())["pi"].reason


class Crash(BaseException):
    pass


@pytest.mark.parametrize("crashes, answered", [(1, True), (2, False)])
def test_a_restarted_node_redoes_its_message_once(fleet, tmp_path, monkeypatch, crashes, answered):
    app, calls = ClientApp(), []

    @app.query()
    def query(message, context):
        calls.append(message)
        if len(calls) <= crashes:
            raise Crash
        return Message(to_records(HELLO), reply_to=message)

    def idle_is_the_end(api, take=NodeApi.take):
        if delivery := take(api):
            return delivery
        raise Crash

    monkeypatch.setattr(NodeApi, "take", idle_is_the_end)
    monkeypatch.setattr(Node, "_beat", lambda node: None)
    Journal(tmp_path / "node.json").joined(fleet.api.node_id)
    fleet.link.send({"pi": HELLO}, 60)
    for _ in range(3):
        with suppress(Crash):
            Node(fleet.connect(), Journal(tmp_path / "node.json"), app, {}).run()
    reply = dict(fleet.link.poll())["pi"]
    assert len(calls) == 2
    assert reply == HELLO if answered else "went down twice" in reply.reason

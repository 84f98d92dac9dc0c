"""What meadow/flower/ relies on, against a real SuperLink. Run these first when the version of Flower changes."""

import os
import time

import pytest
from flwr.app import Message

from meadow.client.app import handle
from meadow.flower.node_api import Answer, NotJoined, Unreachable
from meadow.keys import Certificates, device_key
from meadow.protocol.records import CHUNK_BYTES, HEAD, to_records
from meadow.rounds.link import OFFLINE
from meadow.trainer.wire import Packet
from tests.meadow.flower.echo import HELLO, answer_with, echo

pytestmark = pytest.mark.processes


@pytest.mark.parametrize("size, objects", [(100_000, 3), (2 * CHUNK_BYTES + 1, 6)])
def test_a_packet_goes_there_and_back_in_few_objects(fleet, size, objects):
    packet = Packet({"train": {"epochs": 1}}, {"weights": os.urandom(size), "empty": b""})
    fleet.link.send({"pi": packet}, 60)
    assert len(fleet.api.send(echo(fleet.api)).upload.objects) == objects
    assert list(fleet.link.poll()) == [("pi", packet)]
    assert list(fleet.link.poll()) == []


def test_an_unregistered_key_is_refused(fleet, tmp_path):
    with pytest.raises(NotJoined):
        fleet.connect(key=device_key(tmp_path / "other")).join(10)


def test_a_key_taken_off_the_roster_is_refused_in_mid_request_and_can_be_put_back(fleet, launcher):
    fleet.link.send({"pi": HELLO}, 60)
    answer, key = echo(fleet.api), (file := launcher._roster.path("pi")).read_bytes()
    file.unlink()
    launcher.tend()
    for attempt in (lambda: fleet.api.send(answer), fleet.api.take, lambda: fleet.api.join(10)):
        with pytest.raises(NotJoined):
            attempt()
    assert list(fleet.link.poll()) == [("pi", OFFLINE)]
    file.write_bytes(key)
    launcher.tend()
    fleet.api.join(10)
    assert fleet.link.devices().online == {"pi"}


def test_a_server_of_another_ca_is_refused(fleet, tmp_path):
    (other := Certificates(tmp_path / "tls")).issue([])
    with pytest.raises(Unreachable, match="CERTIFICATE_VERIFY_FAILED"):
        fleet.connect(ca=other.ca).join(10)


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


def test_a_node_that_leaves_is_not_waited_for(fleet):
    fleet.link.send({"pi": HELLO}, 60)
    fleet.api.leave()
    assert list(fleet.link.poll()) == [("pi", OFFLINE)]
    assert fleet.link.devices()[:2] == ({"pi"}, set())


def test_a_reply_of_another_protocol_is_refused_with_both_versions_and_the_fix(fleet):
    fleet.link.send({"pi": HELLO}, 60)
    (records := to_records(HELLO))[HEAD].update({"protocol": 99, "version": "9.9"})
    fleet.api.send(answer_with(fleet.api, records))
    failure = dict(fleet.link.poll())["pi"]
    assert (failure.code, failure.hint[:16]) == ("version", "Run fleet deploy")
    assert "Meadow 9.9 speaks protocol 99" in failure.reason


def test_a_request_of_another_protocol_gets_an_answer_that_states_ours(fleet):
    fleet.link.send({"pi": HELLO}, 60)
    message = fleet.api.fetch(fleet.api.take())
    message.content[HEAD]["protocol"] = 99
    assert handle(message, None).content == to_records(Packet({}, {}))

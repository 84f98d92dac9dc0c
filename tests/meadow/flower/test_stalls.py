"""Connections that a relay drops in silence, or makes slow, between a real node and a real SuperLink."""

import os
import sys
from contextlib import closing

import pytest
from flwr.app import Message

from meadow.flower import node_api, stalls
from meadow.flower.field_encoding import LONGEST_POLL
from meadow.flower.long_poll import DELIVERIES
from meadow.flower.node_api import Answer, NodeApi, Stalled
from meadow.keys import device_key
from meadow.protocol.records import from_records, to_records
from meadow.trainer.wire import Packet
from tests.meadow.flower.echo import HELLO, answer_with, echo
from tests.relay import PLACES, Relay

pytestmark = pytest.mark.processes

WEIGHTS, OTHER_WEIGHTS = (Packet({}, {"weights": os.urandom(200_000)}) for _ in range(2))


def any_response(turns):
    return len(turns) % 2 == 0 and len(turns) > 2


@pytest.fixture
def relay(launcher):
    with closing(Relay(int(launcher.address.rpartition(":")[2]))) as relay:
        yield relay


@pytest.fixture
def api(fleet, launcher, relay, tmp_path):
    """The device `pi` behind the relay, after one round."""
    (api := NodeApi(f"127.0.0.1:{relay.port}", launcher.certificates.ca, device_key(tmp_path / "key"))).join(10)
    assert run_round(fleet, api, WEIGHTS) == [("pi", WEIGHTS)]
    return api


@pytest.fixture
def short_limits(monkeypatch, api):
    monkeypatch.setattr(stalls, "SHORTEST", 0.3)
    monkeypatch.setattr(node_api, "SERVER_DELAY", 0)
    api.take(0.01)


def run_round(fleet, api, packet):
    fleet.link.send({"pi": packet}, 600)
    api.send(echo(api))
    return list(fleet.link.poll())


def until_done(call, *arguments):
    for _ in range(4):
        try:
            return call(*arguments)
        except node_api.Unreachable:
            pass
    pytest.fail("it stalled again and again")


@pytest.mark.parametrize("place", ["a download", "training", "an upload"])
def test_a_call_on_a_dropped_connection_is_made_again_on_a_new_one(fleet, api, relay, short_limits, place):
    fleet.link.send({"pi": OTHER_WEIGHTS}, 600)
    relay.drop(PLACES[place], like_a_proxy=True)
    delivery = until_done(api.take)
    request = until_done(api.fetch, delivery)
    assert from_records(request.content) == OTHER_WEIGHTS
    until_done(api.send, Answer(delivery, Message(to_records(WEIGHTS), reply_to=request)))
    assert (list(fleet.link.poll()), relay.dropped) == ([("pi", WEIGHTS)], 1)


def test_a_request_that_went_to_dead_connections_does_not_count_as_crashing_its_node(
    fleet, api, relay, short_limits, monkeypatch
):
    monkeypatch.setattr(stalls, "SLACK", 1)
    fleet.link.send({"pi": HELLO}, 600)
    for _ in range(DELIVERIES + 1):
        relay.drop(lambda turns: any_response(turns) and turns[-1] > 500, like_a_proxy=True)
        with pytest.raises(node_api.Unreachable):
            api.take()
    monkeypatch.undo()
    api.send(echo(api))
    assert list(fleet.link.poll()) == [("pi", HELLO)]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has these options of TCP")
def test_tcp_notices_a_drop_in_a_poll_that_is_held_for_long(api, relay, monkeypatch):
    monkeypatch.setattr(stalls, "SHORTEST", 1)
    monkeypatch.setattr(stalls, "PROBE_AFTER", 1)
    relay.drop(lambda turns: True)
    with pytest.raises(Stalled) as caught:
        api.take(10 * LONGEST_POLL)
    assert str(caught.value.__cause__) == "TCP gave up"


def test_a_link_that_becomes_slow_is_learnt_and_then_left_alone(fleet, api, relay, short_limits):
    relay.delay = 0.25
    fleet.link.send({"pi": HELLO}, 600)
    api.send(until_done(echo, api))
    assert list(fleet.link.poll()) == [("pi", HELLO)]
    connections = relay.connections
    assert (run_round(fleet, api, HELLO), relay.connections) == ([("pi", HELLO)], connections)


def test_a_connection_is_not_used_again_after_as_long_a_pause_as_one_did_not_survive(api, relay, short_limits):
    api._guard._used_at -= 20
    relay.drop(lambda turns: True, like_a_proxy=True)
    until_done(api.take)
    for pause, opened in ((5, 0), (20, 1)):
        connections = relay.connections
        api._guard._used_at -= pause
        api.take()
        assert relay.connections == connections + opened


@pytest.mark.slow
def test_a_piece_that_takes_most_of_a_minute_to_upload_is_sent_once(fleet, api, relay):
    packet = Packet({}, {"weights": os.urandom(4_000_000)})
    fleet.link.send({"pi": HELLO}, 600)
    answer, before = answer_with(api, to_records(packet)), relay.bytes
    api.join(300)  # this test has no thread for heartbeats
    relay.rate, relay.delay = 80_000, 0.1
    api.send(answer)
    assert (list(fleet.link.poll()), relay.bytes - before < 4_100_000) == ([("pi", packet)], True)

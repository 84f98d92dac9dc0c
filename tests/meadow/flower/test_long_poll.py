"""Polls that a real SuperLink holds until something comes."""

import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from flwr.proto.control_pb2 import ListNodesRequest
from flwr.proto.message_pb2 import PullObjectRequest
from flwr.proto.runtime_pb2 import GetNodesRequest

from meadow.flower import field_encoding
from meadow.flower.bundles import MOST_CALLS
from meadow.flower.node_api import NotJoined
from meadow.rounds.link import OFFLINE
from tests.meadow.flower.echo import HELLO, echo

pytestmark = pytest.mark.processes


@pytest.fixture
def meanwhile():
    """Yield a function that starts a call in a thread, and checks that the server holds it open."""

    def start(call, *arguments):
        future = threads.submit(call, *arguments)
        time.sleep(0.5)
        assert not future.done()
        return future

    with ThreadPoolExecutor() as threads:
        yield start


def test_a_waiting_node_gets_its_request_whole(fleet, meanwhile):
    waiting = meanwhile(fleet.api.take, 5)
    fleet.link.send({"pi": HELLO}, 60)
    assert fleet.api.fetch(waiting.result()) is not None


def test_a_waiting_run_gets_the_reply(fleet, meanwhile):
    fleet.link.send({"pi": HELLO}, 60)
    waiting = meanwhile(list, fleet.link.poll(5))
    fleet.api.send(echo(fleet.api))
    assert waiting.result() == [("pi", HELLO)]


def test_a_poll_that_a_restart_left_behind_takes_nothing(fleet, meanwhile):
    stale = meanwhile(fleet.api.take, 5)
    (api := fleet.connect()).join(10)
    fresh = meanwhile(api.take, 5)
    fleet.link.send({"pi": HELLO}, 60)
    assert (stale.result(), fresh.result() is not None) == (None, True)


def test_a_device_that_leaves_is_answered_for_after_the_others(fleet):
    other = fleet.add("other")
    fleet.link.send({"pi": HELLO, "other": HELLO}, 60)
    other.leave()
    fleet.api.send(echo(fleet.api))
    assert [*fleet.link.poll(0.1), *fleet.link.poll(0.1)] == [("pi", HELLO), ("other", OFFLINE)]


def test_a_node_learns_when_the_run_has_ended(fleet, launcher):
    fleet.link.send({"pi": HELLO}, 60)
    assert (fleet.api.take() is not None, fleet.api.run_is_on) == (True, True)
    launcher._control.stop_run()
    assert (fleet.api.take(), fleet.api.run_is_on) == (None, False)


def test_a_poll_counts_as_a_heartbeat_unless_the_node_has_left(fleet, launcher, meanwhile):
    def online_until():
        nodes = launcher._control._control.ListNodes(ListNodesRequest()).nodes_info
        return next(node.online_until for node in nodes if node.node_id == fleet.api.node_id)

    before = online_until()
    fleet.api.take(1)
    assert online_until() >= before + 1
    waiting = meanwhile(fleet.api.take, 2)
    fleet.api.leave()
    assert (type(waiting.exception()), fleet.link.devices().online) == (NotJoined, set())


def test_every_call_of_a_bundle_must_be_the_devices_own(fleet):
    other = fleet.add("other")
    fleet.link.send({"pi": HELLO}, 60)
    delivery = fleet.api.take()
    wanted = {"run_id": delivery.run_id, "object_id": delivery.download.message_id}
    own, foreign = (PullObjectRequest(node=api._node, **wanted) for api in (fleet.api, other))
    assert len(fleet.api._pull_objects([own] * 1000)) == MOST_CALLS
    for requests in ([own, foreign], []):
        with pytest.raises(httpx.HTTPStatusError, match="401"):
            fleet.api._pull_objects(requests)


def test_the_runs_calls_need_its_token(fleet, launcher):
    with pytest.raises(httpx.HTTPStatusError, match="401"):
        launcher._control._runtime.GetNodes(GetNodesRequest())


@pytest.mark.parametrize(
    "last, seconds", [("wait-ms:250", 0.25), ("wait-ms:" + "9" * 400, 50), ("wait-ms:nan", 0), ("", 0)]
)
def test_no_poll_is_held_for_long(last, seconds):
    assert field_encoding.patience(["id", last]) == seconds

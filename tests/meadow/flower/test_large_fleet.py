"""What changes in a real SuperLink, and in a node, when the fleet is large."""

import os
import time
from types import SimpleNamespace

import httpx
import pytest
from flwr.common.constant import TIMESTAMP_HEADER
from flwr.proto.control_pb2 import ListNodesRequest
from flwr.supercore.constant import FLEET_HTTP_PUBLIC_KEY_HEADER as KEY
from flwr.supercore.constant import FLEET_HTTP_SIGNATURE_HEADER as SIGNATURE

from meadow.client.heartbeat import Heartbeat
from meadow.files import write_bytes
from meadow.flower import signing
from meadow.flower.node_api import NotJoined
from meadow.keys import device_key, public_line
from meadow.protocol.pacing import Pace
from meadow.protocol.records import MANY_DEVICES, to_records
from meadow.trainer.wire import Packet
from tests.meadow.flower.echo import HELLO, answer_with, echo

pytestmark = pytest.mark.processes

DEVICES = 100
SILENCE = 0.4 * DEVICES  # as docs/settings.md states


@pytest.fixture
def large(fleet, launcher, tmp_path):
    for number in range(1, DEVICES):
        launcher._roster.path(f"other-{number}").write_bytes(public_line(device_key(tmp_path / f"other-{number}")))
    launcher.tend()
    return fleet


def seconds_left(launcher, api):
    nodes = launcher._control._control.ListNodes(ListNodesRequest()).nodes_info
    return next(node.online_until for node in nodes if node.node_id == api.node_id) - time.time()


def test_a_node_has_the_fleets_time_and_pace_before_its_first_request(large, launcher):
    """It names the shortest interval, as a node of Meadow 0.2 does until then."""
    heartbeat = Heartbeat(api := large.connect())
    for contact in (lambda: api.join(10), lambda: api.join(10), api.take):  # joining, a heartbeat and a poll
        contact()
        assert SILENCE - 15 < seconds_left(launcher, api) <= SILENCE
        assert heartbeat.pace == Pace.for_fleet(DEVICES)
    for number in range(1, DEVICES):
        launcher._roster.path(f"other-{number}").unlink()
    launcher.tend()
    api.take()
    assert (seconds_left(launcher, api) <= 20, heartbeat.pace.heartbeat) == (True, 10)


@pytest.mark.slow
def test_a_long_hold_does_not_put_off_noticing_a_dead_node(fleet, launcher):
    fleet.api.take(12)
    assert seconds_left(launcher, fleet.api) <= 25 - 12 + 0.5


@pytest.mark.parametrize("devices", [1, 50, 100, 300, 1000, 5000])
def test_a_poll_ends_before_a_heartbeat_is_due_and_before_nginx_gives_up(devices):
    pace = Pace.for_fleet(devices)
    assert pace.hold <= min(pace.heartbeat / 2, 50)
    assert devices > 1000 or devices / pace.hold <= 20


def test_many_devices_share_their_weights_and_each_reply_stays_its_own(fleet):
    apis = {f"device-{number}": fleet.add(f"device-{number}") for number in range(MANY_DEVICES + 2)}
    request = Packet({"train": {}}, {"weights": os.urandom(200_000)})
    fleet.link.send(dict.fromkeys(apis, request), 60)
    first, *others = apis
    assert len(apis[first].send(echo(apis[first])).delivery.download._blobs._uses) == 1  # a record of their own
    # Some replies are equal, some need several bundles, and two cannot be read to their ends.
    replies = {name: Packet({}, {"weights": os.urandom(300_000 * (at % 5))}) for at, name in enumerate(others)}
    for at, name in enumerate(others):
        records = to_records(replies[name])
        if at in (2, 7):
            records["weights:5"] = records.pop("weights:0")
            del replies[name]
        apis[name].send(answer_with(apis[name], records))
    answers = dict(fleet.link.poll())
    assert [answers.pop(others[at]).code for at in (2, 7)] == ["rejected"] * 2
    assert answers == replies | {first: request}


def test_a_signature_that_was_accepted_serves_no_other_key_or_time(fleet, monkeypatch):
    other = fleet.add("other")
    own, foreign = (api._signer._headers() for api in (fleet.api, other))
    later = own[TIMESTAMP_HEADER].replace("+00:00", "1+00:00")
    for api, headers in (
        (other, own),
        (other, own | {KEY: foreign[KEY]}),
        (fleet.api, own | {SIGNATURE: foreign[SIGNATURE]}),
        (fleet.api, own | {TIMESTAMP_HEADER: later}),
    ):
        monkeypatch.setattr(api._signer, "_headers", lambda _, headers=headers: headers)
        with pytest.raises(NotJoined):
            api.take()
        monkeypatch.undo()
        assert api.take() is None


@pytest.mark.parametrize("is_replaced", [False, True])
def test_a_revoked_key_is_refused_at_the_next_tick_though_its_signature_is_remembered(
    large, launcher, tmp_path, monkeypatch, is_replaced
):
    monkeypatch.setattr("meadow.server.roster.READS_A_SECOND", 1e-3)
    os.utime(launcher._roster.folder, (1000, 1000))
    launcher.tend()
    large.link.send({"pi": HELLO}, 60)
    answer, file = echo(api := large.api), launcher._roster.path("pi")
    remembered = api._signer._headers()
    monkeypatch.setattr(api._signer, "_headers", lambda _: remembered)
    write_bytes(file, public_line(device_key(tmp_path / "new"))) if is_replaced else file.unlink()
    launcher.tend()
    for call in (api.take, lambda: api.send(answer), lambda: api.join(10)):
        with pytest.raises(NotJoined):
            call()


def test_a_signature_is_sent_again_only_while_it_is_fresh(fleet):
    signer = fleet.api._signer
    first = signer._headers()
    assert signer._headers() == first
    for step in (signing.REUSE + 1, -5):  # a response may have set the clock back by up to a second
        signer._offset += step
        assert first != (first := signer._headers())


@pytest.mark.parametrize(("size", "is_signed_again"), [(1000, False), (signing.LONG_UPLOAD, True)])
def test_a_signature_of_a_minute_ago_serves_a_short_call_but_not_a_long_upload(tmp_path, size, is_signed_again):
    signer = signing.Signer(device_key(tmp_path / "key"))
    first = signer._headers()[TIMESTAMP_HEADER]
    signer._offset += 60
    request = httpx.Request("POST", "https://127.0.0.1/", content=bytes(size))
    signer.intercept(SimpleNamespace(request=request), lambda _: httpx.Response(200))
    assert (request.headers[TIMESTAMP_HEADER] != first) == is_signed_again

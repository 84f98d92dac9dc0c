"""Which replies a real SuperLink accepts, and how it treats a device that has restarted."""

import os

import httpx
import numpy as np
import psutil
import pytest
from flwr.app import ArrayRecord, Message
from flwr.proto.fleet_pb2 import PushMessagesRequest, RegisterNodeFleetRequest
from flwr.proto.message_pb2 import ConfirmMessageReceivedRequest

from meadow.flower.bundles import ENOUGH_BYTES
from meadow.flower.node_api import NotJoined
from meadow.flower.objects import Gone, Upload
from meadow.protocol.records import CHUNK_BYTES, HEAD, to_records
from meadow.trainer.wire import Packet
from tests.meadow.flower.echo import HELLO, answer_with, echo

pytestmark = pytest.mark.processes


class Cut(BaseException):
    pass


def cut_after(api, answer, call, times=1):
    """Send the answer, but lose the server's response to the `times`-th `call`."""
    owner = api if call.startswith("_") else api._client
    real, calls = getattr(owner, call), iter(range(times - 1))

    def lossy(request):
        response = real(request)
        if next(calls, None) is None:
            raise Cut
        return response

    with pytest.MonkeyPatch.context() as patch, pytest.raises(Cut):
        patch.setattr(owner, call, lossy)
        api.send(answer)


def two_pieces():
    return Packet({"from": "before the restart"}, {"weights": os.urandom(2 * ENOUGH_BYTES)})


def restart(fleet):
    (api := fleet.connect()).join(10)
    return api


def rejection(fleet):
    ((name, failure),) = fleet.link.poll()
    assert (name, failure.code) == ("pi", "rejected")
    return failure.reason


@pytest.mark.parametrize("call, times", [("PushMessages", 1), ("_push_objects", 1), ("_push_objects", 2)])
def test_an_upload_carries_on_after_any_lost_response(fleet, call, times):
    fleet.link.send({"pi": HELLO}, 60)
    cut_after(fleet.api, answer := answer_with(fleet.api, to_records(reply := two_pieces())), call, times)
    early = list(fleet.link.poll())
    fleet.api.send(answer)
    assert (len(early), early + list(fleet.link.poll())) == (times == 2, [("pi", reply)])


@pytest.mark.parametrize("doing", ["receiving", "uploading"])
def test_a_restarted_node_is_let_in_at_once_and_gets_its_request_again(fleet, doing):
    fleet.link.send({"pi": HELLO}, 60)
    answer = answer_with(fleet.api, to_records(two_pieces()))
    if doing == "uploading":
        cut_after(fleet.api, answer, "_push_objects")
    assert list(fleet.link.poll()) == []
    (api := restart(fleet)).send(echo(api))
    assert list(fleet.link.poll()) == [("pi", HELLO)]
    assert (api.take(), fleet.link.devices().rejoined, fleet.link.devices().rejoined) == (None, {"pi"}, set())


def test_a_request_that_brings_the_node_down_is_not_handed_over_for_ever(fleet):
    fleet.link.send({"pi": HELLO}, 60)
    assert [restart(fleet).take() is not None for _ in range(4)] == [True, True, True, False]
    assert dict(fleet.link.poll())["pi"].reason == "its node went down 3 times on this request"


def test_a_withdrawn_request_is_not_delivered_and_a_late_reply_does_not_count(fleet):
    fleet.link.send({"pi": HELLO}, 60)
    late = echo(fleet.api)
    for _ in range(3):
        fleet.link.withdraw()
        fleet.link.send({"pi": HELLO}, 60)
    with pytest.raises(Gone):
        fleet.api.send(late)
    assert list(fleet.link.poll()) == []
    fleet.api.send(echo(fleet.api))
    assert (list(fleet.link.poll()), fleet.api.take()) == ([("pi", HELLO)], None)


def test_a_second_reply_is_refused_by_name(fleet, launcher):
    fleet.link.send({"pi": HELLO}, 60)
    first = echo(fleet.api)
    second = type(first)(first.delivery, Message(to_records(Packet({}, {})), reply_to=first.delivery.envelope))
    fleet.api.send(first)
    with pytest.raises(Gone):
        fleet.api.send(second)
    assert list(fleet.link.poll()) == [("pi", HELLO)]
    assert "Refused a reply from pi" in launcher._log("superlink").read_text()


def test_a_device_cannot_answer_for_another_or_delete_its_request_even_if_it_knows_the_id(fleet, launcher):
    other = fleet.add("other")
    fleet.link.send({"pi": HELLO}, 60)
    answer = echo(fleet.api)
    with pytest.raises(Gone):
        other.send(answer)
    request = {"run_id": answer.delivery.run_id, "message_object_id": answer.delivery.download.message_id}
    other._client.ConfirmMessageReceived(ConfirmMessageReceivedRequest(node=other._node, **request))
    other.node_id = fleet.api.node_id
    with pytest.raises(NotJoined):
        other.send(answer)
    assert list(fleet.link.poll()) == []
    fleet.api.send(answer)
    assert list(fleet.link.poll()) == [("pi", HELLO)]
    assert "Refused a reply from other" in launcher._log("superlink").read_text()


def test_a_reply_in_the_name_of_another_is_rejected_by_its_senders_name(fleet):
    other = fleet.add("other")
    fleet.link.send({"pi": HELLO}, 60)
    (answer := echo(fleet.api)).upload.envelopes[0].metadata.src_node_id = other.node_id
    with pytest.raises(Gone):
        fleet.api.send(answer)
    assert "claims to be another device's" in rejection(fleet)


def test_a_device_cannot_send_a_request_or_register_a_key(fleet):
    other = fleet.add("other")
    upload = Upload([Message(to_records(HELLO), other.node_id, "query")])
    request = {"messages_list": upload.envelopes, "message_object_trees": upload.trees}
    with pytest.raises(httpx.HTTPStatusError, match="403"):
        fleet.api._client.PushMessages(PushMessagesRequest(node=fleet.api._node, **request))
    assert other.take() is None
    with pytest.raises(httpx.HTTPStatusError, match="Client error"):
        fleet.api._client.RegisterNode(RegisterNodeFleetRequest(public_key=fleet.api._signer.public_key))


@pytest.mark.parametrize("pieces", [3, 40])
def test_a_huge_reply_is_rejected_and_the_superlink_keeps_none_of_it(fleet, launcher, pieces):
    superlink = psutil.Process(launcher._services["SuperLink"].pid)
    sizes = []
    for _ in range(30 if pieces == 3 else 1):
        records = to_records(Packet({}, {"weights": os.urandom(pieces * CHUNK_BYTES)}))
        fleet.api.join(10)
        fleet.link.send({"pi": HELLO}, 60)
        with pytest.raises(Gone):
            fleet.api.send(answer_with(fleet.api, records))
        assert "larger than the 4.3 MB" in rejection(fleet)
        sizes.append(superlink.memory_info().rss)
    assert sizes[-1] - sizes[0] < 18 * CHUNK_BYTES


def test_a_small_reply_that_would_inflate_to_a_huge_one_is_rejected(fleet):
    repeated, array = to_records(Packet({}, {"weights": bytes(20 * CHUNK_BYTES)})), to_records(HELLO)
    array["array"] = ArrayRecord([np.zeros(3)])
    for records, reason in ((repeated, "larger than this model can need"), (array, "not one of Meadow's")):
        fleet.link.send({"pi": HELLO}, 60)
        fleet.api.send(answer_with(fleet.api, records))
        assert reason in rejection(fleet)


def test_a_reply_whose_content_is_not_what_it_announced_is_rejected(fleet):
    fleet.link.send({"pi": HELLO}, 60)
    answer = echo(fleet.api)
    answer.upload.content = lambda _: to_records(Packet({}, {}))[HEAD].deflate()
    with pytest.raises(Gone):
        fleet.api.send(answer)
    assert rejection(fleet) == "its reply is malformed"

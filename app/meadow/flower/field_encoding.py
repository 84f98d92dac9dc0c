"""How Meadow encodes its own values in fields of Flower's messages, and the limits that server and nodes share."""

import secrets
from collections.abc import MutableSequence, Sequence
from contextlib import suppress

from flwr.app import Message
from flwr.proto.fleet_pb2 import PullMessagesResponse
from flwr.supercore.constant import FLEET_HTTP_PUBLIC_KEY_HEADER

from meadow.protocol.pacing import LONGEST_HOLD, SHORTEST_HOLD

KEY_HEADER = FLEET_HTTP_PUBLIC_KEY_HEADER
HEARTBEAT_CALLS = ("/v1/fleet/activate-node", "/v1/fleet/send-node-heartbeat", "/v1/fleet/pull-messages")
FLEET_SIZE_HEADER = "fleet-size"  # in the responses to those calls. A node takes its pace from it
EMPTY_HANDED = "empty-handed"  # in a poll: the node holds no request, so any that it was given must be sent again
UNHEARD = "unheard"  # in a poll: the node has stayed up, and no response to its last poll has reached it
NODE_FAILED, REJECTED = 0, 100  # codes of an error reply. The first is Flower's for any error
WAIT = "wait-ms:"
LONGEST_POLL = SHORTEST_HOLD  # of a node that does not know the fleet's size
KEEP_ALIVE = 60  # seconds for which an idle connection is used again. Servers keep it for longer
OPEN_FILES = 8192  # each device keeps a few connections open


def waiting(seconds: float) -> str:
    """Return the id that, last in a poll's ids, asks the SuperLink to hold the poll open for up to `seconds`."""
    return f"{WAIT}{round(seconds * 1000)}"


def asked_wait(ids: Sequence[str]) -> float:
    """Return for how many seconds a poll with these ids is to be held: 0 without an id that `waiting` made."""
    if ids and ids[-1].startswith(WAIT):
        with suppress(ValueError):
            return max(0, min(int(ids[-1].removeprefix(WAIT)), LONGEST_HOLD * 1000)) / 1000
    return 0


def patience(ids: MutableSequence[str]) -> float:
    """Remove the id that `waiting` made, and return for how many seconds to hold the poll: 0 without such an id."""
    seconds = asked_wait(ids)
    if ids and ids[-1].startswith(WAIT):
        ids.pop()
    return seconds


def note_no_run(response: PullMessagesResponse) -> None:
    """Mark a poll's response to say that no run is in progress."""
    response.reconnect.SetInParent()


def run_is_on(response: PullMessagesResponse) -> bool:
    return not response.HasField("reconnect")


def group_id(reply_bytes: int) -> str:
    """Return a request's group id: the size limit of its reply, and a nonce.

    A reply must quote the request's id, and the nonce keeps other devices from working that id out.
    """
    return f"{reply_bytes}:{secrets.token_hex(16)}"


def allowance(request: Message) -> int:
    """Return the most bytes that a reply to this request may have."""
    return int(request.metadata.group_id.partition(":")[0])


def note_upload_time(reply: Message, seconds: float) -> None:
    """Store the upload's duration, which only the server can measure."""
    reply.metadata.group_id = str(seconds)


def upload_time(group_id: str) -> float:
    return float(group_id)

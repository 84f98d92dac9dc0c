"""What the Link, the SuperLink, nginx and a node tell each other in Flower's own fields."""

import secrets
from collections.abc import MutableSequence
from contextlib import suppress

from flwr.app import Message
from flwr.proto.fleet_pb2 import PullMessagesResponse
from flwr.supercore.constant import FLEET_HTTP_PUBLIC_KEY_HEADER

KEY_HEADER = FLEET_HTTP_PUBLIC_KEY_HEADER
EMPTY_HANDED = "empty-handed"  # in a poll: this node holds no request, so one that it was given is lost
NODE_FAILED, REJECTED = 0, 100  # codes of an error reply. The first is Flower's for any error
WAIT = "wait-ms:"
LONGEST_POLL = 5.0  # a connection that has died in silence goes unnoticed for this long
KEEP_ALIVE = 60  # seconds for which an idle connection is used again. Servers keep it for longer
OPEN_FILES = 8192  # each device keeps a few connections open


def waiting(seconds: float) -> str:
    """As the last of a poll's ids: hold the poll for this long, unless something comes."""
    return f"{WAIT}{round(seconds * 1000)}"


def patience(ids: MutableSequence[str]) -> float:
    """Takes what `waiting` made out of the ids."""
    if ids and ids[-1].startswith(WAIT):
        with suppress(ValueError):
            return min(int(ids.pop().removeprefix(WAIT)), LONGEST_POLL * 1000) / 1000
    return 0


def note_no_run(response: PullMessagesResponse) -> None:
    response.reconnect.SetInParent()


def run_is_on(response: PullMessagesResponse) -> bool:
    return not response.HasField("reconnect")


def group_id(reply_bytes: int) -> str:
    """The nonce makes the request's id, which a reply must quote, impossible for another device to work out."""
    return f"{reply_bytes}:{secrets.token_hex(16)}"


def allowance(request: Message) -> int:
    """The most bytes that a reply may have."""
    return int(request.metadata.group_id.partition(":")[0])


def note_upload_time(reply: Message, seconds: float) -> None:
    """Which a device cannot put in the reply itself."""
    reply.metadata.group_id = str(seconds)


def upload_time(group_id: str) -> float:
    return float(group_id)

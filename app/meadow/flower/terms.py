"""What the Link, the doorman, nginx and a node tell each other in Flower's own fields."""

import secrets

from flwr.app import Message
from flwr.supercore.constant import FLEET_HTTP_PUBLIC_KEY_HEADER

KEY_HEADER = FLEET_HTTP_PUBLIC_KEY_HEADER
EMPTY_HANDED = "empty-handed"  # in a poll: this node holds no request, so one that it was given is lost
NODE_FAILED, REJECTED = 0, 100  # codes of an error reply. The first is Flower's for any error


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

"""The SuperLink's rules for what a device may send it.

Flower stores any message of any size from a registered node, a request to another node included. It also shows a reply
before the upload is complete, so a node's restart would leave a round waiting.
"""

import logging
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any

from fastapi import HTTPException
from flwr.app import Error, Message
from flwr.common.serde import message_from_proto
from flwr.proto.fleet_pb2 import (
    ActivateNodeRequest,
    ActivateNodeResponse,
    PushMessagesRequest,
    PushMessagesResponse,
)
from flwr.proto.message_pb2 import ConfirmMessageReceivedResponse, ObjectTree, PushObjectRequest, PushObjectResponse
from flwr.server.superlink.linkstate.in_memory_linkstate import InMemoryLinkState
from flwr.supercore.error import ApiErrorCode, FlowerError
from flwr.supercore.inflatable.inflatable_object import iterate_object_tree
from flwr.superlink.servicer.fleet.fleet_handlers import activate_node

from meadow.flower.field_encoding import REJECTED, allowance, note_upload_time
from meadow.flower.objects import Upload
from meadow.protocol.records import INLINE_BYTES

State = InMemoryLinkState
SPARE_OBJECTS = 8

log = logging.getLogger(__name__)


@dataclass
class Reply:
    envelope: Message
    missing: set[str]
    size: int = 0
    begun: float = field(default_factory=time.monotonic)


class ReplyAdmission:
    """Handlers that accept from a device only one reply, of bounded size, to its open request.

    A device has one open request at a time, so the SuperLink holds at most one reply for each device.
    """

    def __init__(self, on_reply: Callable[[str], None]) -> None:
        """`on_reply` gets the id of each request that is answered."""
        self._on_reply = on_reply
        self._replies: dict[int, Reply] = {}  # by node

    def activate_node(self, request: ActivateNodeRequest, state: State) -> ActivateNodeResponse:
        """Let a node join, even if it still counts as online after a restart. Flower would refuse such a node."""
        with state.lock:
            if (node_id := state.get_node_id_by_public_key(request.public_key)) is None:
                raise HTTPException(HTTPStatus.PRECONDITION_FAILED)  # as Flower would, without a log line at each try
            state.deactivate_node(node_id)
            return activate_node(request, state)

    def push_messages(self, request: PushMessagesRequest, state: State) -> PushMessagesResponse:
        """Begin or resume a reply's upload. The reply stays hidden from the run until its last object is here."""
        node_id = request.node.node_id
        with state.lock:
            if not len(request.messages_list) == len(request.message_object_trees) == 1:
                raise _refusal(state, node_id)
            sent, tree = request.messages_list[0], request.message_object_trees[0]
            if (asked := open_request(state, node_id, sent.metadata.reply_to_message_id)) is None:
                raise _refusal(state, node_id)
            reply = self._replies.get(node_id)
            if reply is None or reply.envelope.metadata.message_id != tree.object_id:
                self._drop(state, node_id)
                try:
                    envelope = message_from_proto(sent)
                    _check(envelope, tree, asked)
                    missing = state.object_store.preregister(asked.metadata.run_id, tree)
                except (ValueError, TypeError) as error:
                    self.answer_for(state, asked, REJECTED, str(error))
                    raise _refusal(state, node_id) from None
                reply = self._replies[node_id] = Reply(envelope, set(missing))
            wanted = dict.fromkeys(
                each.object_id for each in iterate_object_tree(tree) if each.object_id in reply.missing
            )
            return PushMessagesResponse(results={tree.object_id: 0}, objects_to_push=wanted)

    def push_object(self, request: PushObjectRequest, state: State) -> PushObjectResponse:
        """Store one object of a reply. The last one makes the reply visible to the run."""
        node_id = request.node.node_id
        with state.lock:
            if (reply := self._replies.get(node_id)) is None:
                raise _refusal(state, node_id)
            if request.object_id not in reply.missing:  # the object was stored, but our response was lost
                return PushObjectResponse(stored=True)
            if (asked := open_request(state, node_id, reply.envelope.metadata.reply_to_message_id)) is None:
                self._drop(state, node_id)
                raise _refusal(state, node_id)
            try:
                _store(state, reply, request, asked)
                if not reply.missing and not self._publish(state, reply.envelope, asked):
                    raise ValueError("its reply is wrongly addressed or stamped")
            except ValueError as error:
                self.answer_for(state, asked, REJECTED, str(error))
                raise _refusal(state, node_id) from None
            return PushObjectResponse(stored=True)

    def confirm_message_received(self, *_: Any) -> ConfirmMessageReceivedResponse:
        """Do nothing, where Flower would delete whatever the node names.

        A request's objects are deleted when it is answered or withdrawn.
        """
        return ConfirmMessageReceivedResponse()

    def answer_for(self, state: State, asked: Message, code: int, reason: str) -> None:
        """Answer a request with an error, in its node's name."""
        node_id, error = asked.metadata.dst_node_id, Message(Error(code, reason), reply_to=asked)
        self._drop(state, node_id)
        error.metadata.created_at, error.metadata.ttl = asked.metadata.created_at, asked.metadata.ttl
        tree = Upload([error]).trees[0]
        state.object_store.preregister(asked.metadata.run_id, tree)
        state.object_store.put(tree.object_id, error.deflate())
        self._replies[node_id] = Reply(error, set())
        self._publish(state, error, asked)

    def _publish(self, state: State, reply: Message, asked: Message) -> bool:
        if taken := state.store_message_res(reply) is not None:
            state.object_store.delete(asked.metadata.message_id)
            self._on_reply(asked.metadata.message_id)
        return taken

    def _drop(self, state: State, node_id: int) -> None:
        if reply := self._replies.pop(node_id, None):
            state.object_store.delete(reply.envelope.metadata.message_id)


def open_request(state: State, node_id: int, message_id: str) -> Message | None:
    """Return the request with this id, if it is addressed to the node and is neither answered nor withdrawn."""
    asked = state.message_ins_store.get(message_id)
    return asked if asked and asked.metadata.dst_node_id == node_id and message_id in state.object_store else None


def _check(envelope: Message, tree: ObjectTree, asked: Message) -> None:
    objects = [branch.object_id for branch in iterate_object_tree(tree)]
    if envelope.metadata.src_node_id != asked.metadata.dst_node_id:
        raise ValueError("its reply claims to be another device's")
    if len(objects) > SPARE_OBJECTS + math.ceil(allowance(asked) / INLINE_BYTES):
        raise _too_large(asked)
    if envelope.metadata.message_id != tree.object_id or len({*objects, asked.metadata.message_id}) <= len(objects):
        raise ValueError("its reply is malformed")


def _store(state: State, reply: Reply, piece: PushObjectRequest, asked: Message) -> None:
    reply.size += len(piece.object_content)
    if reply.size > allowance(asked):
        raise _too_large(asked)
    try:
        state.object_store.put(piece.object_id, piece.object_content)
    except Exception as error:  # the content can be anything
        raise ValueError("its reply is malformed") from error
    reply.missing.remove(piece.object_id)
    note_upload_time(reply.envelope, time.monotonic() - reply.begun)


def _too_large(asked: Message) -> ValueError:
    return ValueError(f"its reply is larger than the {allowance(asked) / 1e6:,.1f} MB that this model can need")


def _refusal(state: State, node_id: int) -> FlowerError:
    name = state.nodes[node_id].name
    log.warning("Refused a reply from %s: it is late, repeated, malformed or not for a request of its own", name)
    return FlowerError(ApiErrorCode.FLEET_RUN_STATUS_NOT_ALLOWED, f"the reply of {name} was refused")

"""Hands requests to nodes, and replies to the run, the moment that they are whole.

Flower has no long poll, and searches all messages at each short one. It also hands a request over only once, so that a
node's restart leaves a round waiting.
"""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus

from fastapi import HTTPException
from flwr.common.constant import SUPERLINK_NODE_ID
from flwr.common.serde import message_to_proto
from flwr.proto.fleet_pb2 import PullMessagesRequest, PullMessagesResponse
from flwr.proto.message_pb2 import (
    ConfirmMessageReceivedRequest,
    ConfirmMessageReceivedResponse,
    PushObjectRequest,
    PushObjectResponse,
)
from flwr.proto.runtime_pb2 import PullAppMessagesRequest, PullAppMessagesResponse
from flwr.proto.task_pb2 import Task
from flwr.supercore.constant import NodeStatus
from flwr.superlink.servicer.runtime import runtime_handlers

from meadow.flower.field_encoding import EMPTY_HANDED, NODE_FAILED, note_no_run, patience
from meadow.flower.reply_admission import ReplyAdmission, State, open_request

DELIVERIES = 3  # of one request, which may be what brings the node down


@dataclass
class Posted:
    message_id: str
    deliveries: int = 0


class LongPoll:
    def __init__(self) -> None:
        self.admission = ReplyAdmission(self._note_reply)
        self.doorman = self.admission  # its released name
        self._posted: dict[int, Posted] = {}  # each node's latest request
        self._answered: set[str] = set()  # requests whose replies the run has yet to take
        self._bells: dict[int, asyncio.Future[bool]] = {}

    def post(self, request: PushObjectRequest, state: State, task: Task) -> PushObjectResponse:
        """The last of a request's objects has the request's own id."""
        response = runtime_handlers.push_object(request, state, task)
        if asked := state.message_ins_store.get(request.object_id):
            node_id = asked.metadata.dst_node_id
            if earlier := self._posted.get(node_id):  # a round loop that died has withdrawn nothing
                self._withdraw(state, earlier.message_id)
            self._posted[node_id] = Posted(request.object_id)
            self._ring(node_id)
        return response

    async def hand_to_node(self, request: PullMessagesRequest, state: State) -> PullMessagesResponse:
        node_id, again = request.node.node_id, EMPTY_HANDED in request.message_ids
        response = self._deliver(state, node_id, again)
        if not response.messages_list and await self._wait(node_id, patience(request.message_ids)):
            response = self._deliver(state, node_id, again)
        if again and (node := state.nodes[node_id]).status == NodeStatus.ONLINE:
            state.acknowledge_node_heartbeat(node_id, node.heartbeat_interval)
        elif again and not response.messages_list:  # it has left meanwhile, or must join again after a silence
            raise HTTPException(HTTPStatus.PRECONDITION_FAILED)
        if not state.run_ids or state._is_finished_run(next(reversed(state.run_ids))):
            note_no_run(response)
        return response

    async def hand_to_run(self, request: PullAppMessagesRequest, state: State, task: Task) -> PullAppMessagesResponse:
        limit = patience(request.message_ids)
        asked = set(request.message_ids)
        if not asked & self._answered:
            await self._wait(SUPERLINK_NODE_ID, limit)
        # Only in a lull does Flower look at them all, and answer for the nodes that have gone offline.
        with state.lock:
            replies = state.get_message_res(asked & self._answered or asked, task.run_id)
            settled = {reply.metadata.reply_to_message_id for reply in replies}
            state.delete_messages(settled)
        self._answered -= settled
        trees = [state.object_store.get_object_tree(reply.metadata.message_id) for reply in replies]
        return PullAppMessagesResponse(messages_list=map(message_to_proto, replies), message_object_trees=trees)

    def discard(self, request: ConfirmMessageReceivedRequest, state: State, _: Task) -> ConfirmMessageReceivedResponse:
        self._withdraw(state, request.message_object_id)
        return ConfirmMessageReceivedResponse()

    def _deliver(self, state: State, node_id: int, again: bool) -> PullMessagesResponse:
        posted = self._posted.get(node_id)
        with state.lock:
            if (
                posted
                and (again or not posted.deliveries)
                and (asked := open_request(state, node_id, posted.message_id))
            ):
                posted.deliveries += 1
                if posted.deliveries <= DELIVERIES:
                    tree = state.object_store.get_object_tree(posted.message_id)
                    return PullMessagesResponse(messages_list=[message_to_proto(asked)], message_object_trees=[tree])
                reason = f"its node went down {DELIVERIES} times on this request"
                self.admission.answer_for(state, asked, NODE_FAILED, reason)
        return PullMessagesResponse()

    def _withdraw(self, state: State, message_id: str) -> None:
        state.delete_messages({message_id})
        state.object_store.delete(message_id)
        self._answered.discard(message_id)

    def _note_reply(self, request_id: str) -> None:
        self._answered.add(request_id)
        self._ring(SUPERLINK_NODE_ID)

    async def _wait(self, node_id: int, limit: float) -> bool:
        """Says whether something has come. A node's new poll ends its last one, whose connection may be dead."""
        self._ring(node_id, with_news=False)
        bell = self._bells[node_id] = asyncio.Future[bool]()
        with suppress(TimeoutError):
            return await asyncio.wait_for(bell, limit)
        return False

    def _ring(self, node_id: int, with_news: bool = True) -> None:
        if (bell := self._bells.pop(node_id, None)) and not bell.done():
            bell.set_result(with_news)

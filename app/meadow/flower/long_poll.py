"""Long polls: a node gets its request, and the round loop a reply, as soon as the message is fully uploaded.

Flower has no long poll, and searches all messages at each short one. Flower also delivers a request only once, so a
node's restart would leave a round waiting.
"""

import asyncio
import time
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

from meadow.flower.field_encoding import EMPTY_HANDED, NODE_FAILED, UNHEARD, note_no_run, patience
from meadow.flower.reply_admission import ReplyAdmission, State, open_request
from meadow.protocol.pacing import SHORTEST_HOLD

DELIVERIES = 3  # the most for one request, since the request itself may be what crashes the node
# A poll of the round loop costs time for each open request. So among many, replies gather and are taken together.
GATHER_FROM, GATHER_EACH = 20, 0.0005  # open requests, and seconds for each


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
        self._waiters: dict[int, asyncio.Future[bool]] = {}

    def post(self, request: PushObjectRequest, state: State, task: Task) -> PushObjectResponse:
        """Store one object of a request. The last object has the request's own id, and wakes the node's poll."""
        response = runtime_handlers.push_object(request, state, task)
        if asked := state.message_ins_store.get(request.object_id):
            node_id = asked.metadata.dst_node_id
            if earlier := self._posted.get(node_id):  # a round loop that died has withdrawn nothing
                self._withdraw(state, earlier.message_id)
            self._posted[node_id] = Posted(request.object_id)
            self._wake(node_id)
        return response

    async def hand_to_node(self, request: PullMessagesRequest, state: State) -> PullMessagesResponse:
        """Answer a node's poll with its open request, waiting for one if need be. The poll counts as a heartbeat."""
        node_id, again = request.node.node_id, EMPTY_HANDED in request.message_ids
        arrived, response = time.monotonic(), self._deliver(state, node_id, again, UNHEARD in request.message_ids)
        must_wait = not response.messages_list and (not again or _keep_online(state, node_id))
        if must_wait and await self._wait(node_id, patience(request.message_ids)):
            response = self._deliver(state, node_id, again)
        # The node may have died while its poll was held, so a long hold must not put off noticing that.
        is_online = again and _keep_online(state, node_id, ago=max(0, time.monotonic() - arrived - SHORTEST_HOLD))
        if again and not is_online and not response.messages_list:  # the node has left, or timed out and must rejoin
            raise HTTPException(HTTPStatus.PRECONDITION_FAILED)
        if not state.run_ids or state._is_finished_run(next(reversed(state.run_ids))):
            note_no_run(response)
        return response

    async def hand_to_run(self, request: PullAppMessagesRequest, state: State, task: Task) -> PullAppMessagesResponse:
        """Answer the round loop's poll with the replies that are complete, waiting for one if need be."""
        limit = patience(request.message_ids)
        asked = set(request.message_ids)
        if not asked & self._answered:
            await self._wait(SUPERLINK_NODE_ID, limit)
        if asked & self._answered and (still_open := len(asked - self._answered)) >= GATHER_FROM:
            await asyncio.sleep(min(still_open * GATHER_EACH, limit))
        # Only when no reply is ready does Flower check every request, and answer for the nodes that have gone offline.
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

    def _deliver(self, state: State, node_id: int, again: bool, unheard: bool = False) -> PullMessagesResponse:
        """Return the node's open request, if any. With `unheard`, its last delivery went to a dead connection."""
        posted = self._posted.get(node_id)
        with state.lock:
            if (
                posted
                and (again or not posted.deliveries)
                and (asked := open_request(state, node_id, posted.message_id))
            ):
                posted.deliveries = max(1, posted.deliveries + (not unheard))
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
        self._wake(SUPERLINK_NODE_ID)

    async def _wait(self, node_id: int, limit: float) -> bool:
        """Wait for a message, and return whether one came. Ends the node's last poll, whose connection may be dead."""
        self._wake(node_id, has_message=False)
        waiter = self._waiters[node_id] = asyncio.Future[bool]()
        with suppress(TimeoutError):
            return await asyncio.wait_for(waiter, limit)
        return False

    def _wake(self, node_id: int, has_message: bool = True) -> None:
        if (waiter := self._waiters.pop(node_id, None)) and not waiter.done():
            waiter.set_result(has_message)


def _keep_online(state: State, node_id: int, ago: float = 0) -> bool:
    """Count a heartbeat of so many seconds ago, and return True, unless the node is offline already."""
    if (node := state.nodes[node_id]).status != NodeStatus.ONLINE:
        return False
    state.acknowledge_node_heartbeat(node_id, node.heartbeat_interval)
    node.online_until -= ago
    return True

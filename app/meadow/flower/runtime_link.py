"""The Link of a deployed fleet, on the Runtime API.

`Grid.pull_messages` will not do: it blocks on a half-uploaded reply, and inflates all replies at once.
"""

import secrets
import time
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import cast

from flwr.app import Message
from flwr.common.constant import SUPERLINK_NODE_ID, ErrorCode
from flwr.proto.message_pb2 import ConfirmMessageReceivedRequest, PushObjectRequest
from flwr.proto.node_pb2 import Node
from flwr.proto.runtime_pb2 import PullAppMessagesRequest, PushAppMessagesRequest
from flwr.serverapp import Grid
from flwr.superlink.grid import HttpGrid

from meadow.flower.objects import Download, Gone, Upload
from meadow.protocol import from_records, to_records
from meadow.server.link import OFFLINE, Failure, Presence
from meadow.server.roster import Roster
from meadow.trainer.wire import Packet

STALL_LIMIT = 120.0  # for one 4 MiB piece of a reply
EXPIRY_MARGIN = 5.0  # so that a reply made just in time has not expired when we ask for it


@dataclass
class Arrival:
    download: Download
    moved_at: float = field(default_factory=time.monotonic)


class RuntimeLink:
    def __init__(self, grid: Grid, roster: Roster, only: Collection[str] | None = None) -> None:
        """With `only`, the run does not see the other devices."""
        self._only = only
        self._grid = cast(HttpGrid, grid)
        self._client = self._grid._runtime_client
        self._run_id = grid.run.run_id
        self._roster = roster
        self._node_ids: dict[str, int] = {}
        self._asked: dict[str, str] = {}  # device by the id of the message that it was sent
        self._arriving: dict[str, Arrival] = {}  # by the same ids

    def devices(self) -> Presence:
        online = {node.name: node.node_id for node in self._grid.get_nodes()}
        self._node_ids |= online
        known = frozenset(name for name in (*online, *self._roster.names()) if not self._only or name in self._only)
        return Presence(known, known.intersection(online))

    def time_for(self, requests: int, limit: float) -> float:
        return limit

    def send(self, requests: Mapping[str, Packet], limit: float) -> None:
        # Flower does not check a reply's claimed sender. The nonce makes a message's id, which a reply must
        # quote, impossible for another device to work out.
        upload = Upload(
            Message(
                to_records(request),
                self._node_ids[name],
                "train" if "train" in request.header else "evaluate" if "evaluate" in request.header else "query",
                ttl=limit + EXPIRY_MARGIN,
                group_id=secrets.token_hex(16),
            )
            for name, request in requests.items()
        )
        response = self._client.PushMessages(
            PushAppMessagesRequest(messages_list=upload.envelopes, message_object_trees=upload.trees)
        )
        self._asked |= {tree.object_id: name for tree, name in zip(upload.trees, requests, strict=True)}
        for object_id in response.objects_to_push:
            self._client.PushObject(
                PushObjectRequest(
                    node=Node(node_id=SUPERLINK_NODE_ID),
                    run_id=self._run_id,
                    session_id=response.session_id,
                    object_id=object_id,
                    object_content=upload.objects[object_id].deflate(),
                )
            )

    def poll(self) -> Iterator[tuple[str, Packet | Failure]]:
        if silent := [asked for asked in self._asked if asked not in self._arriving]:
            response = self._client.PullMessages(PullAppMessagesRequest(message_ids=silent))
            for envelope, tree in zip(response.messages_list, response.message_object_trees, strict=True):
                if (asked := envelope.metadata.reply_to_message_id) in silent:
                    self._arriving[asked] = Arrival(Download(tree, SUPERLINK_NODE_ID, self._run_id))
        for asked, arrival in list(self._arriving.items()):
            if (reply := self._receive(arrival)) is not None:
                name = self._asked.pop(asked)
                self._discard(self._arriving.pop(asked).download.message_id)
                if isinstance(reply, Failure):
                    self._discard(asked)  # a node that answers does this itself
                yield name, reply

    def withdraw(self) -> None:
        for message_id in [*self._asked, *(arrival.download.message_id for arrival in self._arriving.values())]:
            self._discard(message_id)
        self._asked.clear()
        self._arriving.clear()

    def _receive(self, arrival: Arrival) -> Packet | Failure | None:
        missing = arrival.download.objects_missing
        try:
            message = arrival.download.advance(self._client.PullObject)
            if message is not None:
                return _failure(message) if message.has_error() else from_records(message.content)
        except Gone:
            return Failure("cut_off", "its upload was cut off")
        except ValueError as error:
            return Failure("rejected", str(error))
        if arrival.download.objects_missing < missing:
            arrival.moved_at = time.monotonic()
        return Failure("cut_off", "its upload stalled") if time.monotonic() - arrival.moved_at > STALL_LIMIT else None

    def _discard(self, message_id: str) -> None:
        self._client.ConfirmMessageReceived(
            ConfirmMessageReceivedRequest(
                node=Node(node_id=SUPERLINK_NODE_ID), run_id=self._run_id, message_object_id=message_id
            )
        )


def _failure(message: Message) -> Failure:
    code, reason = message.error.code, message.error.reason or "no reason given"
    if code in (ErrorCode.NODE_UNAVAILABLE, ErrorCode.MESSAGE_UNAVAILABLE, ErrorCode.REPLY_MESSAGE_UNAVAILABLE):
        return OFFLINE
    if code == ErrorCode.LOAD_CLIENT_APP_EXCEPTION:
        return Failure("node_error", reason, "Install meadow-fleet[local] beside its SuperNode.")
    return Failure("node_error", reason, "Its log says more.")

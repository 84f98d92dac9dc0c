"""The Link of a deployed fleet. It calls the Runtime API, since `Grid.pull_messages` loads all replies at once."""

from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeVar, cast

import httpx
from flwr.app import Message
from flwr.common.constant import SUPERLINK_NODE_ID, ErrorCode
from flwr.proto.message_pb2 import (
    ConfirmMessageReceivedRequest,
    ConfirmMessageReceivedResponse,
    PullObjectResponse,
    PushObjectRequest,
    PushObjectResponse,
)
from flwr.proto.node_pb2 import Node
from flwr.proto.runtime_pb2 import GetNodesRequest, PullAppMessagesRequest, PushAppMessagesRequest
from flwr.serverapp import Grid
from flwr.superlink.grid import HttpGrid

from meadow.flower.bundles import ENOUGH_BYTES, RUNTIME, call_bundled
from meadow.flower.field_encoding import REJECTED, group_id, upload_time, waiting
from meadow.flower.internals import require
from meadow.flower.objects import Download, Gone, Upload
from meadow.flower.read_ahead import ReadAhead
from meadow.protocol.records import (
    INLINE_FOR_MANY,
    MANY_DEVICES,
    Chunks,
    OtherProtocol,
    from_records,
    reply_limit,
    size_of,
    to_records,
)
from meadow.protocol.replies import Failure
from meadow.rounds.link import OFFLINE, LinkBroken, Presence
from meadow.rounds.versions import other_protocol
from meadow.trainer.wire import Packet

require(HttpGrid, "_runtime_client")

EXPIRY_MARGIN = 5.0  # added to a request's lifetime, so that a reply made just in time has not expired when we poll
CUT_OFF = Failure("cut_off", "its upload was cut off")

Request = TypeVar("Request")
Response = TypeVar("Response")


class DeviceNames(Protocol):
    def names(self) -> list[str]: ...


class Asked(NamedTuple):
    device: str
    size: int
    reply_limit: int


class RuntimeLink:
    def __init__(self, grid: Grid, roster: DeviceNames, only: Collection[str] | None = None) -> None:
        """With `only`, the run does not see the other devices."""
        self._only = only
        self._client = cast(HttpGrid, grid)._runtime_client
        self._run_id = grid.run.run_id
        self._address: dict[str, Any] = {"node": Node(node_id=SUPERLINK_NODE_ID), "run_id": self._run_id}
        self._roster = roster
        self._node_ids: dict[str, int] = {}
        self._joined_at: dict[str, str] = {}
        self._asked: dict[str, Asked] = {}  # by the request's id

    def devices(self) -> Presence:
        nodes = _call(self._client.GetNodes, GetNodesRequest()).nodes
        self._node_ids |= {node.name: node.node_id for node in nodes}
        online = {node.name: node.last_activated_at for node in nodes}
        rejoined = frozenset(name for name, time in online.items() if self._joined_at.get(name, time) != time)
        self._joined_at |= online
        known = frozenset(name for name in (*online, *self._roster.names()) if not self._only or name in self._only)
        return Presence(known, known.intersection(online), rejoined)

    def time_for(self, requests: int, limit: float) -> float:
        return limit

    def send(self, requests: Mapping[str, Packet], limit: float) -> None:
        shared: Chunks = {}
        inline = INLINE_FOR_MANY if len(requests) >= MANY_DEVICES else None
        upload = Upload(
            Message(
                to_records(request, shared, inline),
                self._node_ids[name],
                "train" if "train" in request.header else "evaluate" if "evaluate" in request.header else "query",
                ttl=limit + EXPIRY_MARGIN,
                group_id=group_id(reply_limit(request)),
            )
            for name, request in requests.items()
        )
        push = PushAppMessagesRequest(messages_list=upload.envelopes, message_object_trees=upload.trees)
        response = _call(self._client.PushMessages, push)
        for tree, (name, request) in zip(upload.trees, requests.items(), strict=True):
            self._asked[tree.object_id] = Asked(name, size_of(request), reply_limit(request))
        address: dict[str, Any] = self._address | {"session_id": response.session_id}
        self._call_for_each(
            list(response.objects_to_push),
            "push-object",
            PushObjectResponse,
            lambda key: PushObjectRequest(object_id=key, object_content=upload.content(key), **address),
        )

    def poll(self, wait: float = 0) -> Iterator[tuple[str, Packet | Failure]]:
        if not self._asked:
            return
        response = _call(self._client.PullMessages, PullAppMessagesRequest(message_ids=[*self._asked, waiting(wait)]))
        done: list[str] = []
        downloads = deque(
            Download(tree, SUPERLINK_NODE_ID, self._run_id, self._asked[each.metadata.reply_to_message_id].reply_limit)
            for each, tree in zip(response.messages_list, response.message_object_trees, strict=True)
        )
        objects = ReadAhead(downloads, partial(self._call_bundled, "pull-object", PullObjectResponse))
        for envelope in response.messages_list:
            asked = self._asked.pop(request_id := envelope.metadata.reply_to_message_id)
            reply = self._receive(download := downloads.popleft(), objects, asked.reply_limit)
            done.append(download.message_id)
            if isinstance(reply, Failure):
                done.append(request_id)  # the SuperLink itself deletes a request only if its node has answered
            else:
                with suppress(KeyError, TypeError, ValueError):  # the device sent no telemetry, or malformed telemetry
                    reply.header["telemetry"] |= {"bytes_received": asked.size, "bytes_sent": download.size}
                    reply.header["telemetry"]["seconds"]["sending"] = upload_time(envelope.metadata.group_id)
            if download.size >= ENOUGH_BYTES:
                self._discard(done)
            yield asked.device, reply
            del reply  # free its memory before the next reply is downloaded
        self._discard(done)

    def withdraw(self) -> None:
        asked, self._asked = list(self._asked), {}
        self._discard(asked)

    def _receive(self, download: Download, objects: ReadAhead, most: int) -> Packet | Failure:
        try:
            if (message := download.advance(objects.pull_some)) is None:
                return CUT_OFF
            return _failure(message) if message.has_error() else from_records(message.content, most)
        except Gone:
            return CUT_OFF
        except OtherProtocol as other:
            return other_protocol(other)
        except ValueError as error:
            return Failure("rejected", str(error))

    def _discard(self, message_ids: list[str]) -> None:
        self._call_for_each(
            message_ids,
            "confirm-message-received",
            ConfirmMessageReceivedResponse,
            lambda key: ConfirmMessageReceivedRequest(message_object_id=key, **self._address),
        )

    def _call_for_each(self, keys: list[str], call: str, response_type: type, request: Callable[[str], Any]) -> None:
        """Make one call for each key, in bundles. This empties `keys`."""
        while keys:
            del keys[: len(self._call_bundled(call, response_type, map(request, keys)))]

    def _call_bundled(self, call: str, response_type: type, requests: Iterable[Any]) -> list[Any]:
        return _call(partial(call_bundled, self._client, RUNTIME + call, response_type), requests)


def _call(method: Callable[[Request], Response], request: Request) -> Response:
    try:
        return method(request)
    except httpx.HTTPError as error:
        raise LinkBroken(str(error)) from error


def _failure(message: Message) -> Failure:
    code, reason = message.error.code, message.error.reason or "no reason given"
    if code in (ErrorCode.NODE_UNAVAILABLE, ErrorCode.MESSAGE_UNAVAILABLE, ErrorCode.REPLY_MESSAGE_UNAVAILABLE):
        return OFFLINE
    if code == REJECTED:
        return Failure("rejected", reason)
    if code == ErrorCode.LOAD_CLIENT_APP_EXCEPTION:
        return Failure("node_error", reason, "Install meadow-fleet[local] beside its SuperNode.")
    return Failure("node_error", reason, "Its log says more.")

"""A node's side of the Fleet API. No method retries: the node decides what to do again."""

import ssl
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

import httpx
from cryptography.hazmat.primitives.asymmetric import ec
from flwr.app import Message
from flwr.common.serde import message_from_proto
from flwr.proto.fleet_pb2 import (
    ActivateNodeRequest,
    DeactivateNodeRequest,
    PullMessagesRequest,
    PullMessagesResponse,
    PushMessagesRequest,
)
from flwr.proto.heartbeat_pb2 import SendNodeHeartbeatRequest
from flwr.proto.message_pb2 import PullObjectRequest, PullObjectResponse, PushObjectRequest, PushObjectResponse
from flwr.proto.node_pb2 import Node
from flwr.supernode.fleet_http_client import FleetHttpClient

from meadow.flower.bundles import FLEET, call_bundled
from meadow.flower.field_encoding import (
    EMPTY_HANDED,
    FLEET_SIZE_HEADER,
    HEARTBEAT_CALLS,
    KEEP_ALIVE,
    UNHEARD,
    run_is_on,
    waiting,
)
from meadow.flower.internals import require
from meadow.flower.objects import Download, Gone, Upload
from meadow.flower.signing import Signer
from meadow.flower.stalls import LONGEST, StallGuard
from meadow.protocol.pacing import Pace

BRIEF_LIMIT = 0.7  # a heartbeat's timeout, in intervals. It leaves time to retry before we count as offline
SERVER_DELAY = 0.3  # how long a busy server may take over any other call, in the same unit

Request = TypeVar("Request")
Response = TypeVar("Response")


class Unreachable(Exception):
    """The server cannot be reached, or is not ready."""


class Stalled(Unreachable):
    """A call made no progress. Its connection has been closed, and a new one may well work."""


class NotJoined(Exception):
    """The server does not know this node's id or key."""


class Delivery:
    """A message that the server has handed over."""

    def __init__(self, response: PullMessagesResponse) -> None:
        self.envelope = message_from_proto(response.messages_list[0])
        metadata = self.envelope.metadata
        self.run_id = metadata.run_id
        self.expires = metadata.created_at + metadata.ttl
        self.download = Download(response.message_object_trees[0], metadata.dst_node_id, self.run_id)


class Answer:
    """A reply that is being uploaded."""

    def __init__(self, delivery: Delivery, reply: Message) -> None:
        # The server drops, in silence, a reply stamped by a wrong clock.
        reply.metadata.created_at = delivery.envelope.metadata.created_at
        reply.metadata.ttl = delivery.envelope.metadata.ttl
        self.delivery = delivery
        self.upload = Upload([reply])
        self.unsent: list[str] | None = None  # ids of objects. None until the server has said which it lacks


class NodeApi:
    def __init__(self, server: str, ca: Path, key: ec.EllipticCurvePrivateKey) -> None:
        self._signer, self._guard = Signer(key), StallGuard()
        trust = ssl.create_default_context(cafile=ca)
        self._client, self._heartbeats = (
            FleetHttpClient(f"https://{server}", interceptors=[self._signer, *guard], verify=trust)
            for guard in ([self._guard], [])
        )
        require(self._heartbeats, "_client")
        for each in (self._client, self._heartbeats):
            limits, hooks = httpx.Limits(keepalive_expiry=KEEP_ALIVE), {"response": [self._note_fleet_size]}
            each._client = httpx.Client(verify=trust, timeout=LONGEST, limits=limits, event_hooks=hooks)
            each._client.headers.clear()  # httpx's own would be a tenth of a poll's bytes
        self._is_unheard = False  # whether the last poll got no response
        self.node_id = 0
        self.run_is_on = False  # as of the last poll
        self.pace: Pace | None = None  # for the fleet's size. A server of Meadow 0.2 does not state that

    def server_time(self) -> float:
        return self._signer.server_time()

    def join(self, heartbeat: float) -> None:
        """Send a heartbeat, or activate this node if the server does not know its id. `heartbeat` is the interval."""
        self._heartbeats._client.timeout = httpx.Timeout(BRIEF_LIMIT * (self.pace or Pace(0, heartbeat)).heartbeat)
        if not self.pace:
            self._guard.server_delay = SERVER_DELAY * heartbeat
        if self.node_id:
            with suppress(NotJoined):
                beat = SendNodeHeartbeatRequest(node=self._node, heartbeat_interval=heartbeat)
                if _call(self._heartbeats.SendNodeHeartbeat, beat).success:
                    return
        request = ActivateNodeRequest(public_key=self._signer.public_key, heartbeat_interval=heartbeat)
        self.node_id = _call(self._client.ActivateNode, request).node_id  # opens the connection that polls will use

    def leave(self) -> None:
        _call(self._client.DeactivateNode, DeactivateNodeRequest(node_id=self.node_id))

    def take(self, wait: float = 0) -> Delivery | None:
        """Poll for a request, for up to `wait` seconds. The poll counts as a heartbeat.

        Call this only when no request is in progress, since the server delivers an unanswered request again.
        """
        ids = [EMPTY_HANDED, *[UNHEARD] * self._is_unheard, waiting(wait)]
        self._is_unheard = True
        response = _call(self._client.PullMessages, PullMessagesRequest(node=self._node, message_ids=ids))
        self._is_unheard, self.run_is_on = False, run_is_on(response)
        return Delivery(response) if response.messages_list else None

    def fetch(self, delivery: Delivery) -> Message | None:
        """Download the request, or return None while the server is still uploading it."""
        return delivery.download.advance(partial(_call, self._pull_objects))

    def send(self, answer: Answer) -> Answer:
        """Upload the reply. After an interrupted call, send only what is left."""
        run_id, upload = answer.delivery.run_id, answer.upload
        if answer.unsent is None:
            request = PushMessagesRequest(
                node=self._node, messages_list=upload.envelopes, message_object_trees=upload.trees
            )
            answer.unsent = list(_call(self._client.PushMessages, request).objects_to_push)
        while answer.unsent:
            pieces = (
                PushObjectRequest(node=self._node, run_id=run_id, object_id=key, object_content=upload.content(key))
                for key in answer.unsent
            )
            del answer.unsent[: len(_call(self._push_objects, pieces))]
        return answer

    def _note_fleet_size(self, response: httpx.Response) -> None:
        if response.is_success and response.request.url.path in HEARTBEAT_CALLS:
            size = response.headers.get(FLEET_SIZE_HEADER)
            self.pace = Pace.for_fleet(int(size)) if size else None
            if self.pace:
                self._guard.server_delay = SERVER_DELAY * self.pace.heartbeat

    def _pull_objects(self, requests: Iterable[PullObjectRequest]) -> list[PullObjectResponse]:
        return call_bundled(self._client, f"{FLEET}pull-object", PullObjectResponse, requests)

    def _push_objects(self, requests: Iterable[PushObjectRequest]) -> list[PushObjectResponse]:
        return call_bundled(self._client, f"{FLEET}push-object", PushObjectResponse, requests)

    @property
    def _node(self) -> Node:
        return Node(node_id=self.node_id)


def _call(method: Callable[[Request], Response], request: Request) -> Response:
    try:
        return method(request)
    except httpx.HTTPStatusError as error:
        status = error.response.status_code
        if status in (httpx.codes.UNAUTHORIZED, httpx.codes.PRECONDITION_FAILED):
            raise NotJoined from error
        if status == httpx.codes.FORBIDDEN:
            raise Gone from error
        raise Unreachable(f"it answered with status {status}") from error
    except (httpx.ReadTimeout, httpx.WriteTimeout) as error:
        raise Stalled("it did not answer in time") from error
    except (httpx.HTTPError, ValueError) as error:
        raise Unreachable(str(error) or type(error).__name__) from error

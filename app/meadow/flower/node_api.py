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
from meadow.flower.field_encoding import EMPTY_HANDED, KEEP_ALIVE, run_is_on, waiting
from meadow.flower.internals import require
from meadow.flower.objects import Download, Gone, Upload
from meadow.flower.signing import Signer
from meadow.protocol.pacing import Pace

BRIEF_LIMIT = 0.7  # a short call's timeout, in heartbeat intervals. It leaves time to retry before we count as offline

Request = TypeVar("Request")
Response = TypeVar("Response")


class Unreachable(Exception):
    """The server cannot be reached, or is not ready."""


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
        self._signer = Signer(key)
        trust = ssl.create_default_context(cafile=ca)
        self._client, self._heartbeats = (
            FleetHttpClient(f"https://{server}", interceptors=[self._signer], verify=trust) for _ in range(2)
        )
        require(self._heartbeats, "_client")
        # Only heartbeats reuse a connection that has long been idle: if a router has dropped it, a transfer would
        # take long to find out.
        self._heartbeats._client = httpx.Client(verify=trust, limits=httpx.Limits(keepalive_expiry=KEEP_ALIVE))
        self._brief_limit = BRIEF_LIMIT * Pace().heartbeat
        self.node_id = 0
        self.run_is_on = False  # as of the last poll

    def server_time(self) -> float:
        return self._signer.server_time()

    def join(self, heartbeat: float) -> None:
        """Send a heartbeat, or activate this node if the server does not know its id. `heartbeat` is the interval."""
        self._brief_limit = BRIEF_LIMIT * heartbeat
        self._heartbeats._client.timeout = httpx.Timeout(self._brief_limit)
        if self.node_id:
            with suppress(NotJoined):
                beat = SendNodeHeartbeatRequest(node=self._node, heartbeat_interval=heartbeat)
                if _call(self._heartbeats.SendNodeHeartbeat, beat).success:
                    return
        request = ActivateNodeRequest(public_key=self._signer.public_key, heartbeat_interval=heartbeat)
        self.node_id = _call(self._heartbeats.ActivateNode, request).node_id

    def leave(self) -> None:
        _call(self._client.DeactivateNode, DeactivateNodeRequest(node_id=self.node_id))

    def take(self, wait: float = 0) -> Delivery | None:
        """Poll for a request, for up to `wait` seconds. The poll counts as a heartbeat.

        Call this only when no request is in progress, since the server delivers an unanswered request again.
        """
        request = PullMessagesRequest(node=self._node, message_ids=[EMPTY_HANDED, waiting(wait)])
        response: PullMessagesResponse = _call(partial(self._poll, limit=wait + self._brief_limit), request)
        self.run_is_on = run_is_on(response)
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

    def _poll(self, request: PullMessagesRequest, limit: float) -> PullMessagesResponse:
        path = f"{FLEET}pull-messages"
        return self._client._unary_unary(
            path=path, rpc_method=path, request=request, response_type=PullMessagesResponse, timeout=limit
        )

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
    except (httpx.HTTPError, ValueError) as error:
        raise Unreachable(str(error) or type(error).__name__) from error

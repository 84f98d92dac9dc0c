"""Several of Flower's calls of one kind in one HTTP request, which costs far more than a small call does."""

import gc
from collections.abc import Iterable
from itertools import islice
from typing import Any

from flwr.proto.recorddict_pb2 import BytesList
from flwr.supercore.protobuf.client import ProtobufClient

from meadow.flower.internals import require

require(ProtobufClient, "_unary_unary")

FLEET, RUNTIME = "/v1/fleet/", "/v1/runtime/"
SUFFIX = "-bundle"  # of the call's path
MOST_CALLS = 64
ENOUGH_BYTES = 1 << 20  # a bundle ends with the message that reaches this


def bundle(messages: Iterable[Any]) -> BytesList:
    """Takes from `messages` only as many as fit."""
    taken, size = BytesList(), 0
    for message in islice(messages, MOST_CALLS):
        taken.vals.append(content := message.SerializeToString())
        if (size := size + len(content)) >= ENOUGH_BYTES:
            break
    return taken


def call_bundled(client: ProtobufClient, path: str, response_type: Any, requests: Iterable[Any]) -> list[Any]:
    """The responses to as many of the first requests as fit, and at least to one."""
    calls = bundle(requests)
    responses = client._unary_unary(path=path + SUFFIX, rpc_method=path, request=calls, response_type=BytesList)
    if calls.ByteSize() + responses.ByteSize() >= ENOUGH_BYTES:
        gc.collect(1)  # httpx leaves both bodies in a cycle, and the collector goes by objects, not by bytes
    if not responses.vals:
        raise ValueError("it answered no call")
    return [response_type.FromString(each) for each in responses.vals]

"""Packs several of Flower's calls of one kind into one HTTP request. A request costs far more than a small call."""

import gc
from collections.abc import Iterable
from itertools import islice
from typing import Any

from flwr.proto.recorddict_pb2 import BytesList
from flwr.supercore.protobuf.client import ProtobufClient

from meadow.flower.internals import require

require(ProtobufClient, "_unary_unary")

FLEET, RUNTIME = "/v1/fleet/", "/v1/runtime/"
SUFFIX = "-bundle"  # added to the path of a single call
MOST_CALLS = 64
ENOUGH_BYTES = 1 << 20  # a bundle ends with the message that reaches this


def bundle(messages: Iterable[Any]) -> BytesList:
    """Return a bundle of as many messages as fit. The rest are not taken from the iterator."""
    taken, size = BytesList(), 0
    for message in islice(messages, MOST_CALLS):
        taken.vals.append(content := message.SerializeToString())
        if (size := size + len(content)) >= ENOUGH_BYTES:
            break
    return taken


def call_bundled(client: ProtobufClient, path: str, response_type: Any, requests: Iterable[Any]) -> list[Any]:
    """Send as many of the first requests as fit in a bundle, and return their responses: at least one."""
    calls = bundle(requests)
    responses = client._unary_unary(path=path + SUFFIX, rpc_method=path, request=calls, response_type=BytesList)
    if calls.ByteSize() + responses.ByteSize() >= ENOUGH_BYTES:
        gc.collect(1)  # httpx leaves both bodies in a reference cycle, and the collector counts objects, not bytes
    if not responses.vals:
        raise ValueError("it answered no call")
    return [response_type.FromString(each) for each in responses.vals]

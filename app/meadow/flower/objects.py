"""Uploads and downloads messages, which Flower moves as an envelope and a tree of objects named by their hashes."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from flwr.app import Message, Metadata
from flwr.app.message import remove_content_from_message
from flwr.common.serde import message_to_proto
from flwr.proto.message_pb2 import ObjectTree, PullObjectRequest, PullObjectResponse
from flwr.proto.node_pb2 import Node
from flwr.supercore.inflatable.inflatable_object import (
    get_all_nested_objects,
    get_object_tree,
    iterate_object_tree,
    no_object_id_recompute,
)
from flwr.supercore.inflatable.inflatable_utils import inflate_object_from_contents

from meadow.flower.blob_joiner import BlobJoiner
from meadow.flower.internals import require
from meadow.process.memory import release_freed_memory
from meadow.protocol.records import NOT_OURS

require(Metadata(0, "", 0, 0, "", "", 0, 0, "query"), "_message_id")  # `message_id` has no setter

# An object starts with its kind. Flower's arrays are left out: a small one can inflate to any size.
KINDS = (b"Message ", b"RecordDict ", b"ConfigRecord ")
LARGE_BYTES = 1 << 24


class Gone(Exception):
    """The message has expired or been withdrawn, or its run has ended."""


class Upload:
    """Messages split into envelopes and objects, for sending."""

    def __init__(self, messages: Iterable[Message]) -> None:
        self.envelopes: list[Any] = []
        self.trees: list[ObjectTree] = []
        self.objects: dict[str, Any] = {}
        with no_object_id_recompute():
            for message in messages:
                message.metadata.__dict__["_message_id"] = message.object_id
                self.envelopes.append(message_to_proto(remove_content_from_message(message)))
                self.trees.append(get_object_tree(message))
                self.objects |= get_all_nested_objects(message)
            # Serialise the parents now: outside this block, each would hash all its children again.
            self._parents = {key: each.deflate() for key, each in self.objects.items() if each.children}

    def content(self, object_id: str) -> bytes:
        return bytes(self._parents.get(object_id) or self.objects[object_id].deflate())


class Download:
    """A message that is being downloaded. It can be visible before its sender has uploaded all its objects."""

    def __init__(self, tree: ObjectTree, node_id: int, run_id: int, most: float = math.inf) -> None:
        """Its large blobs may have `most` bytes in all."""
        self.message_id = tree.object_id
        self._address: dict[str, Any] = {"node": Node(node_id=node_id), "run_id": run_id}
        self._records_id = tree.children[0].object_id if tree.children else None
        in_order = (*tree.children, *iterate_object_tree(tree))  # the RecordDict first, since it names the chunks
        self._missing = list(dict.fromkeys(branch.object_id for branch in in_order))
        self._blobs = BlobJoiner(most)
        self._contents: dict[str, bytes] = {}
        self.size = 0

    def requests(self) -> Iterator[PullObjectRequest]:
        """Yield a request for each object that is missing, in the order in which they are needed."""
        return (PullObjectRequest(object_id=key, **self._address) for key in self._missing)

    def advance(self, pull_some: Callable[[Iterable[PullObjectRequest]], list[PullObjectResponse]]) -> Message | None:
        """Download the objects that are available, without waiting. Return the message once it is complete."""
        while self._missing:
            for response in pull_some(self.requests()):
                if not response.object_found:
                    raise Gone
                if not response.object_available:
                    return None
                self._store(self._missing.pop(0), response.object_content)
        contents, self._contents, chunks = self._contents, {}, self._blobs.empty_records()
        try:
            message = inflate_object_from_contents(self.message_id, contents, objects=chunks)
        except Exception as error:  # what the sender uploaded can be anything
            raise ValueError("the message cannot be read") from error
        if not isinstance(message, Message):
            raise ValueError("the message cannot be read")
        if message.has_content():
            self._blobs.move_into(message.content)
        if self.size >= LARGE_BYTES:
            release_freed_memory()  # the buffers of the download, before the work on its content
        message.metadata.__dict__["_message_id"] = self.message_id
        return message

    def _store(self, object_id: str, content: bytes) -> None:
        if not content.startswith(KINDS):
            raise ValueError(NOT_OURS)
        self.size += len(content)
        if self._blobs.wants(object_id):
            self._blobs.add(object_id, content)
            return
        self._contents[object_id] = content
        if object_id == self._records_id:
            self._blobs.expect(content)

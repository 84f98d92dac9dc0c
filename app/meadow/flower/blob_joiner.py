"""Joins the chunks of a message's large blobs while they arrive, so that no blob is in memory twice."""

import io
import json
import math
from collections import Counter, defaultdict, deque

from flwr.app import ConfigRecord, RecordDict
from flwr.supercore.inflatable.inflatable_object import InflatableObject, get_object_body

from meadow.process.memory import reuse_freed_memory
from meadow.protocol.records import NOT_OURS, TOO_LARGE


class BlobJoiner:
    """Each blob ends up whole in its first record, and its other records are empty. `from_records` reads both forms."""

    def __init__(self, most: float = math.inf) -> None:
        """The blobs may have `most` bytes in all."""
        self._room = most
        self._queue: deque[tuple[str, str]] = deque()  # the blob and the object of each chunk that is still to be added
        self._uses: Counter[str] = Counter()  # equal chunks are one object
        self._waiting: dict[str, bytes] = {}
        self._blobs: defaultdict[str, io.BytesIO] = defaultdict(io.BytesIO)

    def expect(self, record_dict: bytes) -> None:
        """Learn from the message's deflated RecordDict which objects are chunks."""
        counts: Counter[str] = Counter()
        try:
            for record, object_id in json.loads(get_object_body(record_dict, RecordDict)).items():
                name, is_chunk, index = record.rpartition(":")
                if is_chunk:
                    if index != str(counts[name]):
                        raise ValueError("the chunks are out of order")
                    counts[name] += 1
                    self._uses[object_id] += 1
                    self._queue.append((name, object_id))
        except (ValueError, TypeError, AttributeError, RecursionError) as error:
            raise ValueError(NOT_OURS) from error
        reuse_freed_memory(16 if counts.keys() & {"weights", "packed"} else 4)  # those two come every round

    def wants(self, object_id: str) -> bool:
        return object_id in self._uses

    def add(self, object_id: str, content: bytes) -> None:
        try:
            chunk = ConfigRecord.inflate(content)["bytes"]
        except Exception as error:  # what the sender uploaded can be anything
            raise ValueError(NOT_OURS) from error
        if not isinstance(chunk, bytes):
            raise ValueError(NOT_OURS)
        self._waiting[object_id] = chunk
        while self._queue and self._queue[0][1] in self._waiting:
            name, key = self._queue.popleft()
            self._uses[key] -= 1
            chunk = self._waiting[key] if self._uses[key] else self._waiting.pop(key)
            self._room -= len(chunk)
            if self._room < 0:
                raise ValueError(TOO_LARGE)
            self._blobs[name].write(chunk)

    def empty_records(self) -> dict[str, InflatableObject]:
        """Return what stands in for the chunks, by object, while the message is inflated."""
        if self._queue:
            raise ValueError(NOT_OURS)
        return {object_id: ConfigRecord({"bytes": b""}) for object_id in self._uses}

    def move_into(self, records: RecordDict) -> None:
        while self._blobs:
            name, stream = self._blobs.popitem()
            records[f"{name}:0"] = ConfigRecord({"bytes": stream.getvalue()})  # CPython hands over its buffer

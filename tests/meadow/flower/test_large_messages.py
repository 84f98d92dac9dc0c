"""A large blob passes through Flower's records and objects without a second copy."""

import copy
import gc
import os
import sys
from unittest.mock import patch

import pytest
from flwr.app import ConfigRecord, Message, RecordDict
from flwr.proto.message_pb2 import PullObjectResponse
from flwr.supercore.inflatable.inflatable_object import get_object_id
from hypothesis import given
from hypothesis import strategies as st

from meadow.flower.objects import Download, Upload
from meadow.protocol import records as protocol
from meadow.protocol.records import HEAD, from_records, to_records
from meadow.trainer.wire import Packet
from tests.memory import peak_bytes

SIZE = 4 << 20


@pytest.fixture(autouse=True, scope="module")
def without_the_untouched_block():
    """It takes no memory, but tracemalloc would count it."""
    with patch("meadow.flower.blob_joiner.reuse_freed_memory"):
        yield


def small_chunks(size):
    return patch.multiple(protocol, INLINE_BYTES=size, CHUNK_BYTES=size)


def uploaded(records):
    with patch("flwr.app.message.message.TaskIdentity", run_id=1, node_id=1, task_id=1):
        return Upload([Message(records, 1, "train")])


def downloaded(upload, most=float("inf")):
    def pull_one(requests):
        content = upload.content(next(iter(requests)).object_id)
        return [PullObjectResponse(object_found=True, object_available=True, object_content=content)]

    return Download(upload.trees[0], 1, 1, most).advance(pull_one).content


def test_sending_copies_only_the_chunk_in_hand():
    packet = Packet({}, {"weights": os.urandom(SIZE)})

    def send():
        upload = uploaded(to_records(packet))
        assert all(get_object_id(upload.content(key)) == key for key in upload.objects)

    with small_chunks(SIZE // 64):
        assert peak_bytes(send) < 0.2 * SIZE


def test_receiving_holds_a_blob_once_however_often_it_is_read():
    packet = Packet({}, {"weights": os.urandom(SIZE)})
    with small_chunks(SIZE // 64):
        upload = uploaded(to_records(packet))

    def receive():
        records = downloaded(upload)
        assert from_records(records) == from_records(records) == packet

    assert peak_bytes(receive) < 1.3 * SIZE


def test_a_received_blob_is_freed_without_the_garbage_collector():
    upload = uploaded(to_records(Packet({}, {"weights": os.urandom(SIZE)})))
    gc.disable()
    try:
        blob = from_records(downloaded(upload)).blobs["weights"]
        assert sys.getrefcount(blob) == 2  # the variable, and the call's argument
    finally:
        gc.enable()


few_values = st.lists(st.sampled_from([b"aa", b"bb", b"c"]), max_size=8).map(b"".join)


@given(st.dictionaries(st.sampled_from(["a", "a:0", "b", HEAD]), few_values))
def test_blobs_arrive_whole_though_equal_chunks_travel_once(blobs):
    with small_chunks(2):
        assert from_records(downloaded(uploaded(to_records(Packet({}, blobs))))).blobs == blobs


def test_a_chunk_is_a_plain_record_to_flower_and_to_ray():
    with small_chunks(2):
        chunk = to_records(Packet({}, {"weights": b"abcd"}))["weights:1"]
    plain = ConfigRecord({"bytes": b"cd"})
    assert (chunk.deflate(), chunk.count_bytes(), [*chunk.values()]) == (plain.deflate(), plain.count_bytes(), [b"cd"])
    assert chunk == plain == copy.deepcopy(chunk) and type(copy.deepcopy(chunk)) is ConfigRecord
    assert chunk != ConfigRecord({"bytes": b""})


def test_a_repeated_chunk_is_refused_before_it_fills_the_memory():
    with small_chunks(SIZE // 64):
        upload = uploaded(to_records(Packet({}, {"weights": bytes(SIZE)})))

    def receive():
        with pytest.raises(ValueError, match="larger than this model can need"):
            downloaded(upload, most=SIZE // 8)

    assert peak_bytes(receive) < 0.3 * SIZE


@pytest.mark.parametrize(
    "chunks", [{"w:1": {"bytes": b"a"}, "w:0": {"bytes": b"b"}}, {"w:0": {"bytes": "text"}}, {"w:0": {"other": b"a"}}]
)
def test_malformed_chunks_are_refused(chunks):
    with pytest.raises(ValueError, match="not one of Meadow's"):
        downloaded(uploaded(RecordDict({name: ConfigRecord(each) for name, each in chunks.items()})))

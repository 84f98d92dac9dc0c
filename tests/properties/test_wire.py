import io
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from meadow.protocol import records as protocol
from meadow.protocol.records import from_records, to_records
from meadow.trainer.wire import Packet, read_packet, write_packet

names = st.text(max_size=6) | st.sampled_from(["meadow", "json", "protocol", "blob:a", "a", "a:0", "a:0:0"])
leaves = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | names
values = leaves | st.lists(leaves, max_size=3) | st.dictionaries(names, leaves, max_size=3)
packets = st.builds(
    Packet, st.dictionaries(names, values, max_size=3), st.dictionaries(names, st.binary(max_size=40), max_size=4)
)


def written(*packets):
    stream = io.BytesIO()
    for packet in packets:
        write_packet(stream, packet)
    return stream.getvalue()


@given(st.lists(packets, max_size=4))
def test_packets_come_back_in_order_and_nothing_more(sent):
    stream = io.BytesIO(written(*sent))
    assert repr([read_packet(stream) for _ in sent]) == repr(sent)  # == would take 1 for 1.0 or True
    assert stream.read() == b""


@given(packets, packets)
def test_every_strict_prefix_of_a_frame_is_the_end_of_the_stream(first, cut):
    whole, frame = written(first), written(cut)
    for length in range(len(frame)):
        stream = io.BytesIO(whole + frame[:length])
        assert read_packet(stream) == first
        with pytest.raises(EOFError):
            read_packet(stream)


@given(packets, st.integers(0, 8), st.integers(1, 8))
def test_a_packet_survives_flowers_records_however_it_is_chunked(packet, inline, chunk):
    with patch.multiple(protocol, INLINE_BYTES=inline, CHUNK_BYTES=chunk):
        assert from_records(to_records(packet)) == packet

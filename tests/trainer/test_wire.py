import io

import pytest

from meadow.trainer.wire import Packet, read_packet, write_packet

PACKET = Packet({"op": "träin", "rate": 0.1}, {"weights": bytes(range(256)), "nothing": b""})


def written(*packets):
    stream = io.BytesIO()
    for packet in packets:
        write_packet(stream, packet)
    return stream.getvalue()


def test_packets_come_back_in_order():
    stream = io.BytesIO(written(PACKET, Packet({}, {})))
    assert [read_packet(stream), read_packet(stream)] == [PACKET, Packet({}, {})]


def test_a_frame_cut_anywhere_is_the_end_of_the_stream():
    frame = written(PACKET)
    for length in range(len(frame)):
        with pytest.raises(EOFError):
            read_packet(io.BytesIO(frame[:length]))

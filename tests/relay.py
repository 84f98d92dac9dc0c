"""A TCP relay on loopback that can be slow, and can drop a connection in silence."""

import ctypes
import queue
import socket
import struct
import threading
import time
from contextlib import suppress

SO_ATTACH_FILTER, RETURN = 26, 0x06
LARGE = 50_000  # bytes in a turn that carries weights

# Where to drop. `turns` has the bytes of each turn of a connection so far: up, down, up and so on.
PLACES = {
    "a poll": lambda turns: len(turns) % 2 == 0 and len(turns) > 4 and turns[-4] > LARGE,
    "a download": lambda turns: len(turns) % 2 == 0 and turns[-1] > LARGE,
    "training": lambda turns: len(turns) % 2 == 1 and len(turns) > 2 and turns[-2] > LARGE,
    "an upload": lambda turns: len(turns) % 2 == 1 and turns[-1] > LARGE,
}


class Relay:
    def __init__(self, server_port):
        self._listener, self._server_port = socket.create_server(("127.0.0.1", 0)), server_port
        self._sockets, self._drop = [], None
        self.port = self._listener.getsockname()[1]
        self.delay, self.rate = 0.0, float("inf")  # seconds, and bytes a second, each way
        self.bytes = self.connections = self.dropped = 0
        _start(self._accept)

    def drop(self, when, like_a_proxy=False):
        """Drop the next connection for whose turns `when` is true. Unlike a router, a proxy goes on answering TCP."""
        self._drop = when, like_a_proxy

    def close(self):
        for each in (self._listener, *self._sockets):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                ends = self._listener.accept()[0], socket.create_connection(("127.0.0.1", self._server_port))
                self._sockets += ends
                self.connections += 1
                turns, is_dropped = [], threading.Event()
                for way in (0, 1):
                    ends[way].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    _start(self._read, ends, way, turns, is_dropped, pieces := queue.SimpleQueue())
                    _start(self._write, ends[1 - way], pieces)

    def _read(self, ends, way, turns, is_dropped, pieces):
        with suppress(OSError):
            while piece := ends[way].recv(1 << 14):
                self.bytes += len(piece)
                if len(turns) % 2 == way:
                    turns.append(0)
                turns[-1] += len(piece)
                if (drop := self._drop) and not is_dropped.is_set() and drop[0](turns):
                    self._drop, self.dropped = None, self.dropped + 1
                    is_dropped.set()
                    if not drop[1]:
                        _discard_packets(ends[0])
                if not is_dropped.is_set():
                    pieces.put((time.monotonic() + self.delay, piece))
                    time.sleep(len(piece) / self.rate)
        if not is_dropped.is_set():
            pieces.put((0, b""))

    def _write(self, sink, pieces):
        with suppress(OSError):
            while (item := pieces.get())[1]:
                time.sleep(max(0, item[0] - time.monotonic()))
                sink.sendall(item[1])
            sink.shutdown(socket.SHUT_WR)


def _start(work, *arguments):
    threading.Thread(target=work, args=arguments, daemon=True).start()


def _discard_packets(connection):
    """Have Linux discard every packet for this one socket, before TCP sees it."""
    program = ctypes.create_string_buffer(struct.pack("HBBI", RETURN, 0, 0, 0))
    connection.setsockopt(socket.SOL_SOCKET, SO_ATTACH_FILTER, struct.pack("HP", 1, ctypes.addressof(program)))

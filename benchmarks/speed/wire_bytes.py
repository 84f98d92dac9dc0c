"""The reference job's bytes on the wire, with each kind of `compression`."""

import socket
import threading
from contextlib import suppress

from benchmarks.common import scratch, write_shares
from benchmarks.rig import rig
from benchmarks.speed.compression import KINDS
from benchmarks.speed.figures import table
from benchmarks.speed.reference import DEVICES, TEST, TRAIN

SHORT, LONG = 1, 9  # rounds. The difference between two runs leaves out round 1 and the final evaluation


class Relay:
    """Counts what passes between the devices and the server's port: TLS, HTTP, polls and heartbeats included."""

    def __init__(self, server_port: int) -> None:
        self._listener, self._server_port = socket.create_server(("127.0.0.1", 0)), server_port
        self.port, self.sizes = self._listener.getsockname()[1], []
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self) -> None:
        while True:
            ends = self._listener.accept()[0], socket.create_connection(("127.0.0.1", self._server_port))
            for source, sink in (ends, reversed(ends)):
                sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=self._pass, args=[source, sink], daemon=True).start()

    def _pass(self, source: socket.socket, sink: socket.socket) -> None:
        with suppress(OSError):
            while piece := source.recv(1 << 16):
                self.sizes.append(len(piece))
                sink.sendall(piece)
            sink.shutdown(socket.SHUT_WR)


def measure(repeats: int) -> str:
    def passed(rounds: int, kind: str) -> int:
        before = sum(relay.sizes)
        fleet.train(rounds=rounds, batch_size=128, compression=kind)
        return sum(relay.sizes) - before

    with scratch() as folder, rig(folder) as fleet:
        relay = Relay(fleet.port)
        for share in write_shares(folder, DEVICES, TRAIN, TEST):
            fleet.add_device(share.stem, share, relay.port)
        passed(SHORT, "none")  # a warm-up, which loads TensorFlow
        sizes = {kind: (passed(LONG, kind) - passed(SHORT, kind)) / (LONG - SHORT) / DEVICES for kind in KINDS}
    return table(
        ["`compression`", "kB on the wire", "Relative to `none`"],
        *([f"`{kind}`", f"{size / 1000:.1f}", f"{size / sizes['none']:.3f}"] for kind, size in sizes.items()),
    )

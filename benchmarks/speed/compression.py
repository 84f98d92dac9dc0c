"""Bytes on the wire and accuracy, with each kind of `compression`."""

import socket
import threading
from contextlib import suppress
from pathlib import Path
from statistics import mean

from benchmarks.common import scratch, write_shares
from benchmarks.rig import Rig, rig
from benchmarks.speed.figures import spread, table

KINDS = ("none", "float16", "int8")
SEEDS = (0, 1, 2)
DEVICES, ROUNDS = 2, 4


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


def train(fleet: Rig, relay: Relay, kind: str, seed: int) -> tuple[float, float, float]:
    """Accuracy, and a device's bytes a round from round 2 on: in its messages, and on the wire."""
    passed = []
    run = fleet.train(
        lambda *_: passed.append(sum(relay.sizes)), rounds=ROUNDS, batch_size=64, compression=kind, seed=seed
    )
    # The last line also holds the final evaluation. A line appears an exchange after its round's training.
    costs = [device["telemetry"] for line in run.read_rounds()[1:-1] for device in line["devices"].values()]
    on_the_wire = (passed[ROUNDS - 2] - passed[0]) / (ROUNDS - 2) / DEVICES
    return run.read()["metrics"]["accuracy"], mean(c["bytes_sent"] + c["bytes_received"] for c in costs), on_the_wire


def measure(repeats: int) -> str:
    with scratch() as folder, rig(folder) as fleet:
        relay, shares = Relay(fleet.port), write_shares(Path(folder), DEVICES, 30_000, 5_000)
        for share in shares:
            fleet.add_device(share.stem, share, relay.port)
        found = {kind: list(zip(*(train(fleet, relay, kind, seed) for seed in SEEDS), strict=True)) for kind in KINDS}
    return table(
        ["`compression`", "Accuracy", "kB in messages", "Of float32's", "kB on the wire", "Of float32's"],
        *(
            [
                f"`{kind}`",
                spread(found[kind][0], 4),
                *(
                    cell
                    for sizes, plain in zip(found[kind][1:], found["none"][1:], strict=True)
                    for cell in (f"{mean(sizes) / 1000:.1f}", f"{mean(sizes) / mean(plain):.3f}")
                ),
            ]
            for kind in KINDS
        ),
    )

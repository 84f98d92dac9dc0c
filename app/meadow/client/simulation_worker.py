"""A Ray worker's side of a simulation: one warm trainer that stands in for any device."""

import tempfile
from functools import cache, partial
from pathlib import Path

from meadow.client.carried_residuals import answer_with_residual
from meadow.client.device import Device
from meadow.client.device_store import DeviceStore
from meadow.client.simulated_pins import simulated_identity
from meadow.protocol.batch import pack, unpack
from meadow.trainer.wire import Packet


class Worker:
    def __init__(self, workspace: Path, personal: str | None = None) -> None:
        """On a cluster's other machines the `workspace` does not exist, and each share comes in a message."""
        self._folder = tempfile.TemporaryDirectory(
            prefix="meadow-worker-", dir=workspace if workspace.is_dir() else None
        )
        self._device = Device(Path(self._folder.name), store=DeviceStore(Path(personal), True) if personal else None)

    def answer(self, name: str, request: Packet) -> Packet:
        header = {key: value for key, value in request.header.items() if key != "personal"}
        identity = simulated_identity(
            Path(header["shares"]), Path(header.pop("records", self._folder.name), name), name
        )
        share, copy = Path(header.pop("shares"), name), Path(self._folder.name, f"{name}.npz")
        if "share" in request.blobs and not copy.exists():
            copy.write_bytes(request.blobs["share"])
        if not share.exists():
            if not copy.exists():
                return Packet({"missing_share": True}, {})
            share, header["data"] = copy, header["data"] | {"load_data_in": None, "reading": {"holdout": 0}}
        answer = partial(self._device.answer, data=share, identity=identity)
        return answer_with_residual(Packet(header, request.blobs), identity.records, answer)


worker_for = cache(Worker)


def answer_batch(batch: Packet) -> Packet:
    replies = {}
    for name, request in unpack(batch).items():
        worker = worker_for(Path(request.header["shares"]), request.header.get("personal"))
        replies[name] = worker.answer(name, request)
    return pack(replies)

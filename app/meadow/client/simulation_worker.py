"""A Ray worker's side of a simulation: one warm trainer that stands in for any device."""

import tempfile
from functools import cache
from pathlib import Path

from meadow.client.device import Device
from meadow.protocol.batch import pack, unpack
from meadow.trainer.wire import Packet


class Worker:
    def __init__(self, workspace: Path) -> None:
        """On a cluster's other machines the `workspace` does not exist, and each share comes in a message."""
        self._folder = tempfile.TemporaryDirectory(
            prefix="meadow-worker-", dir=workspace if workspace.is_dir() else None
        )
        self._device = Device(Path(self._folder.name))

    def answer(self, name: str, request: Packet) -> Packet:
        header = dict(request.header)
        share, copy = Path(header.pop("shares"), name), Path(self._folder.name, f"{name}.npz")
        if "share" in request.blobs and not copy.exists():
            copy.write_bytes(request.blobs["share"])
        if share.exists():
            return self._device.answer(Packet(header, request.blobs), share)
        if not copy.exists():
            return Packet({"missing_share": True}, {})
        as_it_is = header["data"] | {"load_data_in": None, "reading": {"holdout": 0}}
        return self._device.answer(Packet(header | {"data": as_it_is}, request.blobs), copy)


worker_for = cache(Worker)


def answer_batch(batch: Packet) -> Packet:
    requests = unpack(batch)
    return pack({name: worker_for(Path(each.header["shares"])).answer(name, each) for name, each in requests.items()})

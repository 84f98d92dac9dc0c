"""On a Ray cluster, a device's residual travels with its messages, since the next worker may be on another machine."""

import shutil
from collections.abc import Callable
from pathlib import Path

from meadow.aggregation.device_files import delete_earlier, residuals_folder, update_name
from meadow.aggregation.recent_changes import PACKED
from meadow.files import write_bytes
from meadow.trainer.wire import Packet

RESIDUAL = "residual"


def with_residual(request: Packet, records: Path) -> Packet:
    """On the server, add the residual that a request to train builds on. An empty blob stands for none."""
    if not {"train", "compression"} <= request.header.keys():
        return request
    path = _before(request, records)
    return Packet(request.header, request.blobs | {RESIDUAL: path.read_bytes() if path.is_file() else b""})


def answer_with_residual(request: Packet, records: Path, answer: Callable[[Packet], Packet]) -> Packet:
    """On a worker, store the request's residual for the time of the answer, and add the new one to the reply."""
    if (residual := (blobs := dict(request.blobs)).pop(RESIDUAL, None)) is None:
        return answer(request)
    (before := _before(request, records)).parent.mkdir(parents=True, exist_ok=True)
    # A worker that shares the server's disk finds the server's own copy, which a repeated round needs again.
    is_the_servers = before.is_file() and before.read_bytes() == residual
    try:
        if residual and not is_the_servers:
            before.write_bytes(residual)
        if PACKED in (reply := answer(Packet(request.header, blobs))).blobs:
            reply.blobs[RESIDUAL] = _after(request, reply, records).read_bytes()
        return reply
    finally:
        if not is_the_servers:
            shutil.rmtree(before.parent)


def store_residual(request: Packet, reply: Packet, records: Path) -> None:
    """On the server, move a reply's residual to where a worker of this machine would have left it."""
    if residual := reply.blobs.pop(RESIDUAL, None):
        (path := _after(request, reply, records)).parent.mkdir(parents=True, exist_ok=True)
        delete_earlier(path.parent, request.header["compression"]["round"] + 1, keep=_before(request, records))
        write_bytes(path, residual)


def _before(request: Packet, records: Path) -> Path:
    folder = residuals_folder(records, request.header["run"], bool(request.header.get("privacy")))
    return folder / str(request.header["compression"].get("after"))


def _after(request: Packet, reply: Packet, records: Path) -> Path:
    name = update_name(request.header["compression"]["round"] + 1, reply.blobs[PACKED])
    return _before(request, records).with_name(name)

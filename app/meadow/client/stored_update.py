"""The last private update that a device made. Sending it again tells the server nothing new."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path

from meadow.files import write_bytes
from meadow.privacy.spending import STORED_UPDATE
from meadow.trainer.wire import Packet


def save(records: Path, request: str, update: Packet) -> str:
    """Store the answer to the request with this digest, and return the file's digest."""
    content = json.dumps([request, update.header]).encode() + b"\n" + update.blobs["weights"]
    write_bytes(records / STORED_UPDATE, content)
    return hashlib.sha256(content).hexdigest()


def load(records: Path, request: str, paid_for: str | None) -> Packet | None:
    """Return the stored update, if it answers this request and is the one that the ledger was charged for."""
    with suppress(FileNotFoundError), (records / STORED_UPDATE).open("rb") as file:
        if request.encode() in (first := file.readline()):
            weights = file.read()
            if hashlib.sha256(first + weights).hexdigest() == paid_for:
                return Packet(json.loads(first)[1], {"weights": weights})
    return None

"""The last private update that a device made. Sending it again tells the server nothing new."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path

from meadow.files import replacing
from meadow.privacy.spending import STORED_UPDATE
from meadow.trainer.wire import Packet


def save(records: Path, request: str, update: Packet) -> str:
    """Store the answer to the request with this digest, and return the file's digest."""
    first, weights = json.dumps([request, update.header]).encode() + b"\n", update.blobs["weights"]
    with replacing(records / STORED_UPDATE) as draft, draft.open("wb") as file:
        file.writelines([first, weights])
    return _digest(first, weights)


def load(records: Path, request: str, paid_for: str | None) -> Packet | None:
    """Return the stored update, if it answers this request and is the one that the ledger was charged for."""
    with suppress(FileNotFoundError), (records / STORED_UPDATE).open("rb") as file:
        if request.encode() in (first := file.readline()):
            weights = file.read()
            if _digest(first, weights) == paid_for:
                return Packet(json.loads(first)[1], {"weights": weights})
    return None


def _digest(first: bytes, weights: bytes) -> str:
    digest = hashlib.sha256(first)
    digest.update(weights)  # joining the two would copy the weights
    return digest.hexdigest()

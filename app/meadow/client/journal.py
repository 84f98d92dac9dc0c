"""What a node must remember across a restart: its id, and the message in hand."""

from base64 import b64decode, b64encode
from pathlib import Path

from meadow import formats
from meadow.files import write_json


class Journal:
    def __init__(self, path: Path) -> None:
        self._path = path
        saved = formats.read_versioned(path, formats.NODE_STATE) if path.exists() else {}
        self.node_id: int = saved.get("node_id", 0)
        self.message = b64decode(saved.get("message", ""))
        self.attempts: int = saved.get("attempts", 0)

    def joined(self, node_id: int) -> None:
        if node_id != self.node_id:  # another SuperLink, which knows nothing of the message
            self.node_id = node_id
            self.finished()

    def attempting(self, message: bytes) -> None:
        self.attempts = self.attempts + 1 if message == self.message else 1
        self.message = message
        self._save()

    def finished(self) -> None:
        self.message, self.attempts = b"", 0
        self._save()

    def _save(self) -> None:
        message = b64encode(self.message).decode()
        write_json(
            self._path,
            {"format": formats.NODE_STATE, "node_id": self.node_id, "message": message, "attempts": self.attempts},
        )

"""The inputs that devices need once, not every round: the user's code, the model's definition, frozen weights."""

import hashlib


class RunInputs:
    def __init__(self) -> None:
        self.digests: dict[str, str] = {}
        self._blobs: dict[str, bytes] = {}
        self._sent: dict[str, set[str]] = {}

    def add(self, name: str, blob: bytes) -> None:
        self._blobs[name] = blob
        self.digests[name] = hashlib.sha256(blob).hexdigest()

    def unsent_to(self, device: str) -> dict[str, bytes]:
        """Counts them as sent. A device that lacks one after all says so, and is then forgotten."""
        sent = self._sent.setdefault(device, set())
        blobs = {name: blob for name, blob in self._blobs.items() if name not in sent}
        sent.update(blobs)
        return blobs

    def forget(self, device: str) -> None:
        self._sent.pop(device, None)

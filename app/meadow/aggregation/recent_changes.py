"""The server's side of compression: its recent messages, and what each device holds. All go in the checkpoint."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from meadow.aggregation.stages import Blobs, Vector
from meadow.protocol.records import INLINE_BYTES

PACKED = "packed"
MOST_BYTES = 1 << 25
MOST_INLINE_BYTES = 1 << 21  # small blobs are copied into each device's request, where large ones are shared


def blob_name(rounds_back: int) -> str:
    return f"{PACKED}-{rounds_back}" if rounds_back else PACKED


@dataclass
class RecentChanges:
    kind: str
    digests: list[str]  # of the weights, newest first. Message N leads from digest N + 1 to digest N
    messages: list[bytes] = field(default_factory=list)
    # By device: the digest that it last reported, and whether it reads several messages, which Meadow 0.2 cannot.
    holds: dict[str, tuple[str, bool]] = field(default_factory=dict)
    counted: dict[str, str] = field(default_factory=dict)  # by device, the name of its last update that counted

    @classmethod
    def restore(cls, state: Mapping[str, Vector], kind: str, digest: str) -> "RecentChanges":
        """A checkpoint may have no state, or that of another kind of compression."""
        if "index" not in state:
            return cls(kind, [digest])
        index = json.loads(state["index"].tobytes())
        if (index["kind"], index["digests"][0]) != (kind, digest):
            return cls(kind, [digest], counted=index["counted"])
        messages = [state[blob_name(back)].tobytes() for back in range(len(index["digests"]) - 1)]
        holds = {name: (held, catches_up) for name, (held, catches_up) in index["holds"].items()}
        return cls(kind, index["digests"], messages, holds, index["counted"])

    def state(self) -> dict[str, Vector]:
        index = {"kind": self.kind, "digests": self.digests, "holds": self.holds, "counted": self.counted}
        blobs = {blob_name(back): message for back, message in enumerate(self.messages)}
        blobs["index"] = json.dumps(index, sort_keys=True).encode()
        return {name: np.frombuffer(blob, np.uint8) for name, blob in blobs.items()}

    def add(self, message: bytes, digest: str, worth: int) -> None:
        """Keep the message, and as many earlier ones as take under `worth` bytes with it."""
        self.messages.insert(0, message)
        most = min(worth, MOST_BYTES if len(message) > INLINE_BYTES else MOST_INLINE_BYTES)
        while len(self.messages) > 1 and sum(map(len, self.messages)) >= most:
            self.messages.pop()
        self.digests = [digest, *self.digests[: len(self.messages)]]

    def missed_by(self, device: str) -> Blobs | None:
        """Return the messages that bring a device up to date, or None if they are not all here."""
        held, catches_up = self.holds.get(device, ("", False))
        if held not in self.digests[: None if catches_up else 2]:
            return None
        return {blob_name(back): self.messages[back] for back in range(self.digests.index(held))}

"""What a device keeps to itself between its work and the end of the sum: its results, and the protocol's secrets."""

import io
import secrets
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from meadow.aggregation.secure.changes import Change
from meadow.aggregation.secure.figures import Groups, shapes_of
from meadow.files import write_bytes
from meadow.trainer.wire import Packet, read_packet, write_packet

FOLDER = "secure-sum"
RESULTS, SECRETS = "results", "secrets"


class Storage:
    """A node that stays up uses its `memory`, and so drops out of a sum if it restarts. Any other uses its records."""

    def __init__(self, records: Path, memory: dict[str, bytes] | None) -> None:
        self._folder, self._memory = records / FOLDER, memory

    def read(self, name: str) -> bytes | None:
        if self._memory is not None:
            return self._memory.get(name)
        return path.read_bytes() if (path := self._folder / name).exists() else None

    def write(self, name: str, content: bytes) -> None:
        if self._memory is not None:
            self._memory[name] = content
        else:
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            write_bytes(self._folder / name, content, 0o600)

    def delete(self, name: str) -> None:
        if self._memory is not None:
            self._memory.pop(name, None)
        else:
            (self._folder / name).unlink(missing_ok=True)


@dataclass
class Held:
    """The results that come from one model's weights, and have not been summed yet."""

    run: str
    model: str  # the hash of what the device really got
    min_devices: int
    rounds: dict[str, int] = field(default_factory=dict)  # by part
    parts: dict[str, Groups] = field(default_factory=dict)
    change: Change | None = None
    steps_before: int = 0  # where the learning rate's schedule stood when the change began
    secret: str = field(default_factory=secrets.token_hex)  # of the noise in the encoding

    def discard(self, parts: list[str]) -> None:
        self.parts = {part: groups for part, groups in self.parts.items() if part not in parts}
        self.change = self.change if "train" in self.parts else None

    def save(self, storage: Storage) -> None:
        if not self.parts:
            storage.delete(RESULTS)
            return
        header = {
            key: getattr(self, key) for key in ("run", "model", "min_devices", "rounds", "steps_before", "secret")
        }
        header["shapes"] = {part: shapes_of(groups) for part, groups in self.parts.items()}
        figures = [array for groups in self.parts.values() for arrays in groups.values() for array in arrays.values()]
        changes = self.change._asdict() if self.change else {}
        blobs: dict[str, Any] = {name: array.view(np.uint8) for name, array in changes.items()}  # no copies
        blobs["figures"] = b"".join(array.tobytes() for array in figures)
        write_packet(stream := io.BytesIO(), Packet(header, blobs))
        storage.write(RESULTS, stream.getvalue())

    @classmethod
    def load(cls, storage: Storage) -> Self | None:
        """Return None if the device holds nothing, or nothing that it can read."""
        try:
            header, blobs = read_packet(io.BytesIO(storage.read(RESULTS) or b""))
            shapes, figures = header.pop("shapes"), io.BytesIO(blobs.pop("figures"))

            def take(shape: list[int]) -> np.ndarray:
                return np.frombuffer(figures.read(8 * int(np.prod(shape)))).reshape(shape)

            parts = {
                part: {group: {name: take(shape) for name, shape in each.items()} for group, each in groups.items()}
                for part, groups in shapes.items()
            }
            change = Change(**{name: np.frombuffer(blob) for name, blob in blobs.items()}) if blobs else None
            return cls(**header, parts=parts, change=change)
        except (EOFError, ValueError, KeyError, TypeError):
            return None

"""Which devices of a sum share masks with each other, and how many must stay to the end."""

import hashlib
from collections.abc import Collection, Mapping

import numpy as np

from meadow.secure_sum.session import Session, digest

REACH = 14  # neighbours on each side. Up to 29 devices, every device is every other's neighbour


class Graph:
    """A ring in a random order, in which each device is joined to the nearest ones. Everyone derives the same."""

    def __init__(self, session: Session, keys: Mapping[str, str]) -> None:
        """`keys` has the public keys that each device advertised."""
        self.digest = digest(session.model_dump(), keys)
        self._ring = sorted(keys, key=lambda name: hashlib.sha256(self.digest + name.encode(errors="replace")).digest())
        self._minimum, self._reach = session.min_devices, max(REACH, session.min_devices)
        self.points = {name: place + 1 for place, name in enumerate(self._ring)}  # where each one's shares lie
        self.quorum = max(session.min_devices, -(-2 * len(keys) // 3))  # a third may drop out
        self.threshold = min(len(keys), 2 * self._reach + 1) // 2 + 1  # a majority of a secret's holders

    def holders(self, name: str) -> list[str]:
        """Return the devices that hold shares of this one's secrets: itself and its neighbours."""
        place, size = self.points[name] - 1, len(self._ring)
        return sorted({self._ring[(place + step) % size] for step in range(-self._reach, self._reach + 1)})

    def neighbours(self, name: str, among: Collection[str]) -> list[str]:
        return [other for other in self.holders(name) if other != name and other in among]

    def hides(self, names: Collection[str]) -> bool:
        """Whether these are a quorum, and their masks cancel only in the sum of them all."""
        if len(names) < self.quorum or not all(name in self.points for name in names):
            return False
        size, places = len(self._ring), np.sort([self.points[name] for name in names])
        if size <= 2 * self._reach + 1:  # each is every other's neighbour
            return True
        around = np.concatenate([places - size, places, places + size])
        near = np.searchsorted(around, places + self._reach, "right") - np.searchsorted(around, places - self._reach)
        gaps = np.diff(places, append=places[0] + size) > self._reach
        return bool(gaps.sum() < 2 and near.min() >= self._minimum)

"""The server's side of one secure sum.

For each phase: send `message_for(name)` to each of `asked`, give each reply to `receive`, and call `close_phase`. A
device that does not answer has dropped out. When `phase` is None, `total` has the sum of the `survivors`' vectors.
"""

import hashlib
from collections.abc import Collection
from typing import Any

import numpy as np
from pydantic import ValidationError

from meadow.secure_sum import masks, messages, shamir
from meadow.secure_sum.graph import Graph
from meadow.secure_sum.messages import Message, channel_key, mask_key
from meadow.secure_sum.session import PHASES, Json, Session, phases
from meadow.secure_sum.shamir import SIZE

REPLIES: dict[str, type[Message]] = {
    "advertise": messages.Advertised,
    "share": messages.Shared,
    "mask": messages.Signed,
    "confirm": messages.Signed,
    "unmask": messages.Unmasked,
}


class TooFewDevices(Exception):
    """The sum cannot be finished. A new attempt, with new keys, can go on with the devices that are left."""


class BadShares(TooFewDevices):
    """A device sent a wrong share, so the sum cannot be unmasked."""


class BadReply(ValueError):
    """The reply is not counted, so its device has dropped out."""


class Aggregator:
    def __init__(self, session: Session, names: Collection[str], length: int, signed: bool) -> None:
        """`length` is the number of words in each vector."""
        self.session, self.asked = session, sorted(names)
        self._phases = list(phases(signed))
        self._replies: dict[str, dict[str, Any]] = {phase: {} for phase in PHASES}
        self._graph = Graph(session, {})
        self._sum = np.zeros(length, np.uint64)

    @property
    def phase(self) -> str | None:
        return next(iter(self._phases), None)

    @property
    def survivors(self) -> list[str]:
        """The devices whose vectors are in the sum."""
        return sorted(self._replies["mask"])

    def message_for(self, name: str) -> Json:
        advertised, shared, masked, confirmed, _ = self._replies.values()
        message = Message()
        if self.phase == "share":
            peers = ((peer, advertised[peer]) for peer in self._graph.neighbours(name, advertised))
            endorsements = {peer: each.model_dump(include={"model", "signature"}) for peer, each in peers}
            return {"keys": self._keys(), "endorsements": endorsements}
        if self.phase == "mask":
            sealed = {peer: shared[peer].sealed[name] for peer in self._graph.neighbours(name, shared)}
            message = messages.Mask(sharers=sorted(shared), sealed=sealed)
        elif self.phase == "confirm":
            signatures = {peer: masked[peer].signature for peer in self._graph.neighbours(name, masked)}
            message = messages.Confirm(survivors=self.survivors, signatures=signatures)
        elif self.phase == "unmask":
            signatures = {peer: each.signature for peer, each in confirmed.items()}
            message = messages.Unmask(survivors=self.survivors, dropped=self._dropped(), signatures=signatures)
        return message.model_dump()

    def receive(self, name: str, reply: object, vector: masks.Words | None = None) -> None:
        """Take a reply, with its `vector` in the phase `mask`. Raise BadReply if it is malformed or a repeat."""
        phase = self._phases[0]
        if name not in self.asked or name in self._replies[phase]:
            raise BadReply("it was not asked, or has answered already")
        try:
            checked = REPLIES[phase].model_validate(reply)
        except ValidationError:
            raise BadReply(f"its reply in the phase {phase} is malformed") from None
        self._check(name, checked)
        if phase == "mask":
            if vector is None or vector.shape != self._sum.shape:
                raise BadReply("its masked update has the wrong size")
            self._sum += vector
        self._replies[phase][name] = checked

    def close_phase(self) -> None:
        """Go on with the devices that have answered. Raise TooFewDevices if they are not enough."""
        phase = self._phases[0]
        answered = self._replies[phase]
        if phase == "advertise":
            self._graph = Graph(self.session, self._keys())
        if phase == "unmask":
            self._remove_masks()
        elif not (len(answered) >= self._graph.quorum if phase == "confirm" else self._graph.hides(answered)):
            raise TooFewDevices(f"{len(answered)} device(s) answered, and the sum needs {self._graph.quorum}")
        elif phase == "mask":  # a device unmasks one set in a round, so it must not be asked in vain
            for name in self._replies["share"]:
                self._holders(name, answered)
        self.asked = sorted(answered)
        del self._phases[0]

    def total(self) -> masks.Words:
        """Return the sum, modulo 2**64."""
        assert self.phase is None
        return self._sum

    def _keys(self) -> dict[str, str]:
        return {name: each.keys for name, each in self._replies["advertise"].items()}

    def _dropped(self) -> list[str]:
        return sorted(self._replies["share"].keys() - self._replies["mask"].keys())

    def _check(self, name: str, reply: Message) -> None:
        """Refuse a reply that would make the other devices fail."""
        if isinstance(reply, messages.Advertised):
            if reply.model != self.session.model:
                raise BadReply("it names another model")
            try:
                for key in (mask_key(reply.keys), channel_key(reply.keys)):
                    masks.agree(masks.private_key(1), key)
            except ValueError:
                raise BadReply("its keys cannot be used") from None
        elif isinstance(reply, messages.Shared) and {*reply.sealed, name} != {*self._graph.holders(name)}:
            raise BadReply("its shares are not for its neighbours")

    def _remove_masks(self) -> None:
        advertised, survivors = self._replies["advertise"], self._replies["mask"]
        context = messages.sharers_statement(self._graph, list(self._replies["share"]))
        for name in survivors:
            seed = self._secret_of(name).to_bytes(SIZE)
            if hashlib.sha256(seed).hexdigest() != advertised[name].seed_hash:
                raise BadShares(f"the shares of {name}'s mask do not fit together")
            masks.add_mask(self._sum, seed, context, subtract=True)
        for name in self._dropped():
            if masks.public_key(secret := self._secret_of(name)) != mask_key(advertised[name].keys):
                raise BadShares(f"the shares of {name}'s key do not fit together")
            own = masks.private_key(secret)
            for peer in self._graph.neighbours(name, survivors):  # add what the dropped device would have
                masks.add_mask(self._sum, masks.agree(own, mask_key(advertised[peer].keys)), context, peer < name)

    def _secret_of(self, name: str) -> int:
        shares = {
            holder: reply.shares[name] for holder, reply in self._replies["unmask"].items() if name in reply.shares
        }
        return shamir.combine({self._graph.points[each]: int(shares[each], 16) for each in self._holders(name, shares)})

    def _holders(self, name: str, among: Collection[str]) -> list[str]:
        """Return just enough devices that hold a share of this one's secrets."""
        holders, needed = [each for each in self._graph.holders(name) if each in among], self._graph.threshold
        if len(holders) < needed:
            raise TooFewDevices(f"{len(holders)} device(s) with a share of {name} are left, and it takes {needed}")
        return holders[:needed]

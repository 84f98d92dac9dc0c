"""A device's side of one secure sum. Each phase takes the server's message, and returns the reply."""

import hashlib
from functools import cached_property
from itertools import islice
from typing import Self, TypeVar

from cryptography.exceptions import InvalidTag
from pydantic import BaseModel, Field, ValidationError

from meadow.errors import MeadowError
from meadow.pins import Identity
from meadow.secure_sum import history, masks, messages, shamir
from meadow.secure_sum.graph import Graph
from meadow.secure_sum.messages import Message, channel_key, mask_key
from meadow.secure_sum.peers import NEW_DEVICE, UNKNOWN_PEER, Peers
from meadow.secure_sum.session import Json, Session, digest, phases, refusal
from meadow.secure_sum.shamir import SIZE

BOTH_SHARES = "the server asks for both shares of one device, which would unmask that device's update"
# The refusal when a phase comes again with another message.
AGAIN = {
    "mask": ("mask_used", "its mask has hidden another update already, and would show the difference"),
    "confirm": ("both_shares", BOTH_SHARES),
    "unmask": ("both_shares", BOTH_SHARES),
}

Form = TypeVar("Form", bound=Message)


class State(BaseModel):
    """All that a device knows of a sum. It is secret, and of no use once the sum has ended."""

    session: Session
    name: str
    mask_secret: int = Field(default_factory=shamir.new_secret)  # the private key behind its masks with each neighbour
    channel_secret: int = Field(default_factory=shamir.new_secret)  # the one that encrypts shares
    seed: int = Field(default_factory=shamir.new_secret)  # of the mask that is its own
    keys: dict[str, str] = {}  # every device's public ones
    channels: dict[str, str] = {}  # the secret that it shares with each neighbour
    held: dict[str, str] = {}  # by owner: a share of its `mask_secret`, and then one of its `seed`
    sealed: dict[str, str] = {}
    sharers: list[str] = []
    survivors: list[str] = []
    answered: dict[str, str] = {}  # the hash of each phase's message


class Participant:
    """Raises MeadowError where it refuses. A message that comes again gets the same answer, and a changed one none."""

    def __init__(self, session: Session, identity: Identity, name: str) -> None:
        """`name` is what the server calls this device."""
        if identity.pins.signed_jobs and name != identity.pins.device:
            raise refusal(UNKNOWN_PEER, f"the server asks it to act as {name!r}")
        self._state, self._peers, self._records = State(session=session, name=name), Peers(identity), identity.records
        self.session, self.name = session, name

    def dump(self) -> bytes:
        """Return the state, for a device that does not stay up. Store it after each phase, before the reply leaves."""
        return self._state.model_dump_json().encode()

    @classmethod
    def load(cls, dumped: bytes, identity: Identity) -> Self:
        state = State.model_validate_json(dumped)
        participant = cls(state.session, identity, state.name)
        participant._state = state
        return participant

    def advertise(self, message: Json) -> Json:
        """Return this sum's public keys."""
        self._begin("advertise", Message, message)
        model, seed_hash = self.session.model, hashlib.sha256(self._state.seed.to_bytes(SIZE)).hexdigest()
        signature = self._peers.sign(messages.keys_statement(self.session, self.name, self._own_keys, model))
        reply = messages.Advertised(keys=self._own_keys, seed_hash=seed_hash, model=model, signature=signature)
        return self._end("advertise", message, reply)

    def share(self, message: Json) -> Json:
        """Check the peers' keys, and return shares of both secrets, encrypted for each neighbour."""
        state, asked = self._state, self._begin("share", messages.Share, message)
        if "share" not in state.answered:
            graph = self._checked_graph(asked)
            points = [graph.points[name] for name in graph.holders(self.name)]
            splits = [shamir.split(secret, graph.threshold, points) for secret in (state.mask_secret, state.seed)]
            own = masks.private_key(state.channel_secret)
            channels = {name: masks.agree(own, channel_key(asked.keys[name])) for name in graph.holders(self.name)}
            for name, channel in channels.items():
                shares = b"".join(each[graph.points[name]].to_bytes(SIZE) for each in splits)
                if name == self.name:
                    state.held[name] = shares.hex()
                else:
                    state.sealed[name] = masks.seal(channel, graph.digest, self.name, shares)
            state.keys, state.channels = asked.keys, {name: channel.hex() for name, channel in channels.items()}
        return self._end("share", message, messages.Shared(sealed=state.sealed))

    def mask(self, message: Json, vector: masks.Words, model: str) -> tuple[Json, masks.Words]:
        """Return the reply and the masked vector. `model` is the `model_digest` of what the device really got."""
        whole = message | {"vector": hashlib.sha256(vector.ravel().data).hexdigest()}
        state, asked = self._state, self._begin("mask", messages.Mask, message, whole)
        if model != self.session.model:
            raise refusal("other_weights", "the server sent it other weights than those that its peers signed for")
        self._require_enough(sharers := set(asked.sharers))
        neighbours = self._graph.neighbours(self.name, sharers)
        state.held |= {name: self._unsealed(name, asked.sealed.get(name, "")) for name in neighbours}
        state.sharers = sorted(sharers)
        context, masked = messages.sharers_statement(self._graph, state.sharers), vector.astype("<u8")
        own = masks.private_key(state.mask_secret)
        masks.add_mask(masked, state.seed.to_bytes(SIZE), context)
        for name in neighbours:
            masks.add_mask(masked, masks.agree(own, mask_key(state.keys[name])), context, subtract=name < self.name)
        return self._end("mask", whole, messages.Signed(signature=self._peers.sign(context))), masked

    def confirm(self, message: Json) -> Json:
        """Sign the list of survivors. Each device signs one list, so only one can get a quorum."""
        state, asked = self._state, self._begin("confirm", messages.Confirm, message)
        context = messages.sharers_statement(self._graph, state.sharers)
        for name in self._graph.neighbours(self.name, set(asked.survivors)):
            if not self._peers.has_signed(name, context, asked.signatures.get(name, "")):
                raise refusal("unconfirmed", f"{name} is said to be in the sum, but has not signed for that")
        self._accept(asked.survivors)
        statement = messages.survivors_statement(self._graph, state.sharers, state.survivors)
        return self._end("confirm", message, messages.Signed(signature=self._peers.sign(statement)))

    def unmask(self, message: Json) -> Json:
        """Return one share for each neighbour: of its seed if it survived, and of its key if it dropped out."""
        state, asked = self._state, self._begin("unmask", messages.Unmask, message)
        survivors = set(asked.survivors)
        if {*asked.dropped} & survivors or (state.survivors and {*state.survivors} != survivors):
            raise refusal("both_shares", BOTH_SHARES)
        if self._peers.is_signed:
            statement = messages.survivors_statement(self._graph, state.sharers, state.survivors)
            signers = [name for name in survivors if name in asked.signatures]
            valid = (name for name in signers if self._peers.has_signed(name, statement, asked.signatures[name]))
            if (signed := len([*islice(valid, self._graph.quorum)])) < self._graph.quorum:
                raise refusal("unconfirmed", f"only {signed} devices have signed the list of survivors")
        else:
            self._accept(asked.survivors)
        shares = {name: both[64:] if name in survivors else both[:64] for name, both in state.held.items()}
        return self._end("unmask", message, messages.Unmasked(shares=shares))

    @cached_property
    def _own_keys(self) -> str:
        return masks.public_key(self._state.mask_secret) + masks.public_key(self._state.channel_secret)

    @cached_property
    def _graph(self) -> Graph:
        return Graph(self.session, self._state.keys)

    def _begin(self, phase: str, form: type[Form], message: Json, whole: Json | None = None) -> Form:
        order, answered = phases(self._peers.is_signed), self._state.answered
        if phase not in order or not answered.keys() >= {*order[: order.index(phase)]}:
            raise refusal("out_of_order", f"the server asks for the phase {phase} out of order")
        if phase in answered and answered[phase] != digest(whole or message).hex():
            raise refusal(*AGAIN.get(phase, ("out_of_order", f"the server repeats the phase {phase}, changed")))
        try:
            return form.model_validate(message)
        except ValidationError:
            raise refusal("rejected", f"the server's message for the phase {phase} is malformed") from None

    def _end(self, phase: str, message: Json, reply: Message) -> Json:
        self._state.answered[phase] = digest(message).hex()
        return reply.model_dump()

    def _checked_graph(self, asked: messages.Share) -> Graph:
        self._peers.require_known(asked.keys)
        if asked.keys.get(self.name) != self._own_keys:
            raise refusal(UNKNOWN_PEER, "the server has replaced its keys")
        if len(asked.keys) < self.session.min_devices:
            raise refusal("too_few_peers", f"the sum has {len(asked.keys)} devices, below the minimum")
        graph = Graph(self.session, asked.keys)
        for name in graph.neighbours(self.name, asked.keys):
            endorsed = asked.endorsements.get(name)
            statement = messages.keys_statement(
                self.session, name, asked.keys[name], endorsed.model if endorsed else ""
            )
            if not (endorsed and self._peers.has_signed(name, statement, endorsed.signature)):
                problem = f"the keys that the server gives for {name} are not signed by that device, for this sum"
                raise MeadowError(problem, NEW_DEVICE, UNKNOWN_PEER)
            if endorsed.model != self.session.model:
                raise refusal("other_weights", f"the server has sent {name} other weights than this device")
        return graph

    def _require_enough(self, names: set[str]) -> None:
        if self.name not in names or not self._graph.hides(names):
            raise refusal("too_few_peers", f"a sum of these {len(names)} devices would not hide its update")

    def _unsealed(self, sender: str, sealed: str) -> str:
        try:
            return masks.unseal(bytes.fromhex(self._state.channels[sender]), self._graph.digest, sender, sealed).hex()
        except InvalidTag:
            raise refusal(UNKNOWN_PEER, f"the shares that are said to be from {sender} are not") from None

    def _accept(self, survivors: list[str]) -> None:
        if not (names := set(survivors)) <= set(self._state.sharers):
            raise refusal(UNKNOWN_PEER, "the server lists survivors that shared no keys")
        self._require_enough(names)
        history.claim(self._records, self.session, names)
        self._state.survivors = sorted(names)

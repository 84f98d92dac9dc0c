"""A device's answer to one phase of a secure sum, over the results that it holds. It needs no trainer and no data."""

from pydantic import ValidationError

from meadow.aggregation.secure.figures import Shapes, shapes_of
from meadow.aggregation.secure.held import SECRETS, Held, Storage
from meadow.aggregation.secure.layout import Layout
from meadow.errors import MeadowError
from meadow.pins import Identity
from meadow.protocol.requests import SumPhase
from meadow.secure_sum.participant import Participant
from meadow.secure_sum.session import Session, refusal
from meadow.trainer.wire import Packet

RESTARTED = "restarted"
VECTOR = "masked"


def answer_phase(asked: SumPhase, run: str, identity: Identity, memory: dict[str, bytes] | None) -> Packet:
    """Return the reply. Raise MeadowError if the device refuses, or no longer has what the phase needs."""
    try:
        session, layout = Session(**asked.session), Layout(**asked.layout) if asked.phase == "mask" else None
    except ValidationError:
        raise refusal("rejected", f"the server's request for the phase {asked.phase} is malformed") from None
    storage, blobs = Storage(identity.records, memory), {}
    participant = _participant(asked, session, storage, identity)
    if asked.phase == "advertise":
        _held_for(session, run, storage)  # so that a device that has restarted drops out before the others count on it
    if layout:
        reply, blobs[VECTOR] = _mask(participant, asked, layout, _held_for(session, run, storage))
    else:
        reply = getattr(participant, asked.phase)(asked.message)
    if asked.phase == "unmask" and memory is None:
        storage.delete(SECRETS)
    else:  # in memory they stay until the next work, so that a second request to unmask is refused by name
        storage.write(SECRETS, participant.dump())
    if asked.phase == "unmask" and (held := Held.load(storage)):
        held.discard(session.purpose.split("+"))
        held.save(storage)
    return Packet({"secure_sum": reply}, blobs)


def _participant(asked: SumPhase, session: Session, storage: Storage, identity: Identity) -> Participant:
    """Return the sum's participant. A device has one at a time, and makes a new one only for the first phase."""
    try:
        stored = Participant.load(dumped, identity) if (dumped := storage.read(SECRETS)) else None
    except ValidationError:
        stored = None
    if stored and (stored.session, stored.name) == (session, asked.device):
        return stored
    if asked.phase != "advertise":
        raise _lost("its keys")
    return Participant(session, identity, asked.device)


def _held_for(session: Session, run: str, storage: Storage) -> Held:
    held, parts = Held.load(storage), session.purpose.split("+")
    if not (held and held.run == run and held.parts.keys() >= {*parts}):
        raise _lost("its results")
    if session.run != run or any(held.rounds[part] != session.round for part in parts):
        raise refusal("rejected", "the server asks to sum its results under another run or round")
    if session.min_devices < held.min_devices:
        raise refusal("too_few_peers", f"the server has lowered the minimum of devices to {session.min_devices}")
    return held


def _mask(participant: Participant, asked: SumPhase, layout: Layout, held: Held) -> tuple[dict[str, object], bytes]:
    """Mask the results. The device adds to every figure in the sum, so none covers fewer devices than the sum does."""
    change = held.change if "train" in layout.parts else None
    if not (
        layout.purpose == participant.session.purpose
        and all(shapes and _are_among(shapes, shapes_of(held.parts[part])) for part, shapes in layout.parts.items())
        and (layout.trainable, layout.statistics) == (tuple(map(len, change)) if change else (0, 0))
    ):
        raise refusal("rejected", "the server asks it to add to figures that it does not have")
    if change and layout.steps_before != held.steps_before:
        raise refusal(
            "other_weights", "the server gave it another place in the learning rate's schedule than its peers"
        )
    try:
        vector = layout.encode(held.parts, change, bytes.fromhex(held.secret))
    except OverflowError:
        hint = "If its data has changed, stop the run and resume it."
        raise MeadowError("its update is larger than the sum has room for", hint, "overflow") from None
    reply, masked = participant.mask(asked.message, vector, layout.bound_to(held.model))
    return reply, layout.pack(masked)


def _are_among(wanted: Shapes, had: Shapes) -> bool:
    return all(had.get(group) == shapes for group, shapes in wanted.items())


def _lost(what: str) -> MeadowError:
    return MeadowError(f"it no longer has {what} for this sum, as after a restart", "", RESTARTED)

"""The messages of each phase, and what a device signs in them. Neither side believes the other's unchecked."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from meadow.secure_sum.graph import Graph
from meadow.secure_sum.session import Session, digest

Word = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]  # a key, a hash or a share
Keys = Annotated[str, Field(pattern="^[0-9a-f]{128}$")]  # the public key for masks, and then the one for shares
Sealed = Annotated[str, Field(pattern="^[0-9a-f]{160}$")]
Signature = Annotated[str, Field(pattern="^([0-9a-f]{2}){0,72}$")]  # empty without signed jobs


class Message(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Signed(Message):
    """The reply to `mask`, beside the vector, and to `confirm`."""

    signature: Signature


class Endorsement(Signed):
    model: Word


class Advertised(Endorsement):
    keys: Keys
    seed_hash: Word  # lets the server tell a wrong share from a right one


class Share(Message):
    keys: dict[str, Keys]  # of every device
    endorsements: dict[str, Endorsement]  # of the receiver's neighbours


class Shared(Message):
    sealed: dict[str, Sealed]  # by receiver


class Mask(Message):
    sharers: list[str]
    sealed: dict[str, Sealed]  # by sender


class Confirm(Message):
    survivors: list[str]  # whose vectors are in the sum
    signatures: dict[str, Signature]  # that the receiver's surviving neighbours gave with their vectors


class Unmask(Message):
    survivors: list[str]
    dropped: list[str]
    signatures: dict[str, Signature]  # of a quorum, from `confirm`


class Unmasked(Message):
    shares: dict[str, Word]  # by owner: of a survivor's seed, or of a dropped device's key


def mask_key(keys: str) -> str:
    return keys[:64]


def channel_key(keys: str) -> str:
    return keys[64:]


def keys_statement(session: Session, name: str, keys: str, model: str) -> bytes:
    return digest("meadow keys", session.model_dump() | {"model": model}, name, keys)


def sharers_statement(graph: Graph, sharers: list[str]) -> bytes:
    """Return what a device signs with its vector. The masks are derived from it too."""
    return digest("meadow sharers", graph.digest.hex(), sorted(sharers))


def survivors_statement(graph: Graph, sharers: list[str], survivors: list[str]) -> bytes:
    return digest("meadow survivors", graph.digest.hex(), sorted(sharers), sorted(survivors))

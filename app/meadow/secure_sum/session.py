"""Names one secure sum, and lists its phases.

The protocol is that of Bonawitz et al., "Practical Secure Aggregation for Privacy-Preserving Machine Learning". A large
fleet uses the sparse graph of Bell et al., "Secure Single-Server Aggregation with (Poly)Logarithmic Overhead".
"""

import hashlib
import json
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from meadow.errors import MeadowError

PHASES = ("advertise", "share", "mask", "confirm", "unmask")
SUSPECT_THE_SERVER = "A server that follows the protocol never asks this. Find out who controls the server."

Json = dict[str, Any]


class Session(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    run: str
    round: int
    purpose: str  # what is summed, such as evaluate+train
    attempt: str  # new for each try
    model: str  # from `model_digest`
    min_devices: Annotated[int, Field(ge=3)]


def phases(signed: bool) -> tuple[str, ...]:
    """Return the phases in order. Devices confirm the survivors only if they know each other's keys."""
    return tuple(phase for phase in PHASES if signed or phase != "confirm")


def model_digest(weights: bytes, inputs: Mapping[str, str]) -> str:
    """Return the hash of a model. `inputs` has the digests of its code, its definition and its frozen weights."""
    return digest(hashlib.sha256(weights).hexdigest(), inputs).hex()


def digest(*parts: Any) -> bytes:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).digest()


def refusal(code: str, reason: str) -> MeadowError:
    """Return the error for a message that only a dishonest server would send."""
    return MeadowError(reason, SUSPECT_THE_SERVER, code)

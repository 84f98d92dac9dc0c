"""What the operator has fixed on a device, over SSH. The server cannot change any of it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from cryptography.hazmat.primitives.asymmetric import ec
from pydantic import BaseModel, ConfigDict

from meadow import formats
from meadow.errors import MeadowError
from meadow.settings import Positive

Protection = Literal["privacy", "secure_aggregation"]


class Pins(BaseModel):
    """The content of a device's `pins.json`."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    format: int = formats.PINS
    device: str = ""  # its own name
    fleet: str = ""  # the identity that a job's signature covers
    signed_jobs: bool = False
    operators: list[str] = []  # public keys, each as a line of OpenSSH's
    roster: dict[str, str] = {}  # each device's public key by its name, in the same form
    privacy_budget: Positive | None = None
    require: list[Protection] = []


@dataclass(frozen=True)
class Identity:
    """Which device answers a request. A simulation's worker answers for many."""

    records: Path  # a folder of its own that outlasts runs and restarts, such as for its privacy ledger
    pins: Pins = field(default_factory=Pins)
    key: ec.EllipticCurvePrivateKey | None = None  # a stock SuperNode and a simulation give none


def parse_pins(content: bytes) -> Pins:
    """Raise ValueError unless the file is whole. A missing key must not read as a protection that is off."""
    pins = Pins.model_validate_json(content)
    if pins.format != formats.PINS or pins.model_fields_set != set(Pins.model_fields):
        raise ValueError("it is incomplete, or of another format")
    if pins.signed_jobs and not (pins.device and pins.fleet and pins.operators):
        raise ValueError("it names no device, fleet or operator")
    return pins


def read_pins(path: Path) -> Pins:
    try:
        return parse_pins(path.read_bytes())
    except OSError as error:
        state = "are missing" if isinstance(error, FileNotFoundError) else "cannot be read"
    except ValueError:
        state = "are damaged, or from another version of Meadow"
    hint = "Run fleet deploy, which writes them again."
    raise MeadowError(f"its pins ({path.name}) {state}, so it refuses every request", hint, "pins")

"""The pins and keys of a simulation's devices. The launcher writes them beside the shares, and workers read them."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric import ec

from meadow.files import write_bytes
from meadow.keys import device_key
from meadow.pins import Identity, Pins

EVERYONE = "everyone.json"  # the roster is stored once, since a thousand copies would be large


def key_path(shares: Path, name: str) -> Path:
    return _folder(shares) / f"{name}.key"


def write_simulated_pins(shares: Path, pins: Mapping[str, Pins]) -> None:
    (folder := _folder(shares)).mkdir(exist_ok=True)
    for name, own in pins.items():
        (folder / f"{name}.json").write_text(own.model_dump_json(exclude={"roster"}))
    write_bytes(folder / EVERYONE, next(iter(pins.values())).model_dump_json(include={"roster"}).encode())


def simulated_identity(shares: Path, records: Path, name: str) -> Identity:
    return (
        Identity(records, *_pinned(shares, name)) if _folder(shares).is_dir() else Identity(records, Pins(device=name))
    )


@cache
def _pinned(shares: Path, name: str) -> tuple[Pins, ec.EllipticCurvePrivateKey | None]:
    pins = _read(_folder(shares) / f"{name}.json").model_copy(
        update={"roster": _read(_folder(shares) / EVERYONE).roster}
    )
    return pins, device_key(key_path(shares, name)) if pins.signed_jobs else None


@cache
def _read(path: Path) -> Pins:
    return Pins.model_validate_json(path.read_bytes())


def _folder(shares: Path) -> Path:
    return shares.with_name("pins")

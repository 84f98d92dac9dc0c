"""Pins the devices of a one-machine run at its launch, as a deploy does those of a fleet."""

import re
import secrets
from collections.abc import Mapping
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from fleet.config.load import Config
from meadow.data.options import SplitOrigin
from meadow.errors import InputError
from meadow.files import write_bytes
from meadow.pins import Pins
from meadow.privacy.ledger import Ledger
from meadow.runs.folder import RunFolder
from meadow.runs.origin import reading_of
from meadow.runs.record import LocalLaunch, is_from_0_2
from meadow.runs.signed_job import job_of
from meadow.signing.job import unverified_job
from meadow.signing.sshsig import Signer


def with_pins(launch: LocalLaunch, config: Config) -> LocalLaunch:
    """Add what the config wants pinned. On a resume, a pin stays though the config no longer names it."""
    earlier = launch.get("pins", {})
    devices = dict(earlier.get("devices", {}))
    for name, device in config.fleet.devices.items():
        own = device.model_dump(include={"privacy_budget", "require"}, exclude_defaults=True)
        if own and re.fullmatch(r"device-\d+", name):
            devices[name] = devices.get(name, {}) | own
    wanted = {"signed_jobs": config.fleet.signed_jobs or earlier.get("signed_jobs"), "devices": devices}
    pins = {key: value for key, value in wanted.items() if value}
    return launch | {"pins": pins} if pins else launch


def is_pinned(run: RunFolder) -> bool:
    return "pins" in run.read()["local"]


def sign_at_launch(run: RunFolder) -> Pins:
    """Return the pins that all devices share. A signed run is signed now, by a key that is then forgotten."""
    record = run.read()
    for name, own in record["local"].get("pins", {}).get("devices", {}).items():
        if own.get("privacy_budget"):  # such a device takes a missing ledger for a lost one
            Ledger(run.device_records / name).create()
    if not record["local"].get("pins", {}).get("signed_jobs"):
        return Pins()
    if is_from_0_2(record):
        raise InputError("a run of Meadow 0.2 cannot be signed", "Start a new run from its weights with --from.")
    signer = Signer.of(Ed25519PrivateKey.generate())
    job = job_of(run, f"local-{secrets.token_hex(16)}", reading_of(run).split or SplitOrigin.of(run.settings()))
    if earlier := record.get("signature"):
        job = job.after(unverified_job(earlier))
    run.update(signature=job.signed_by(signer))
    return Pins(fleet=job.fleet, signed_jobs=True, operators=[signer.public])


def device_pins(run: RunFolder, shared: Pins, keys: Mapping[str, bytes]) -> dict[str, Pins]:
    """Return each device's pins. `keys` are the devices' public keys, as the roster has them."""
    own = run.read()["local"].get("pins", {}).get("devices", {})
    roster = {name: key.decode().strip() for name, key in keys.items()} if shared.signed_jobs else {}
    return {
        name: shared.model_copy(update={"device": name, "roster": roster, **own.get(name, {})})
        for name in run.local_devices()
    }


def write_pins(path: Path, pins: Pins) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_bytes(path, pins.model_dump_json().encode())
    return path

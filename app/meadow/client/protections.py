"""Which protections a device holds a run to. The device decides that itself, whatever a later request says."""

import hashlib
from pathlib import Path
from typing import get_args

from meadow.files import write_bytes
from meadow.pins import Identity, Protection
from meadow.protocol.requests import Context


def remember_protections(identity: Identity, context: Context) -> None:
    """Record the protections of a run that the device trains in."""
    for protection in _asked_for(context):
        if not (mark := _mark(identity, context.run, protection)).exists():
            mark.parent.mkdir(parents=True, exist_ok=True)
            write_bytes(mark, b"")


def protections_of(identity: Identity, context: Context, run: str) -> set[Protection]:
    """Return those that the operator has pinned, that the request names, or that the device trained `run` with."""
    found = {*identity.pins.require, *_asked_for(context)}
    if identity.pins.privacy_budget is not None:
        found.add("privacy")
    return found | {each for each in get_args(Protection) if _mark(identity, run, each).exists()}


def _asked_for(context: Context) -> set[Protection]:
    found: set[Protection] = {"privacy"} if context.privacy else set()
    return found | {"secure_aggregation"} if "secure_aggregation" in (context.needs or ()) else found


def _mark(identity: Identity, run: str, protection: str) -> Path:
    return identity.records / "protected-runs" / f"{hashlib.sha256(run.encode()).hexdigest()[:32]}.{protection}"

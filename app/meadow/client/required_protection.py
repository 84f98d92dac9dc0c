"""Refuses a request that lacks a protection which the operator has pinned on the device."""

from meadow.aggregation.stages import SECURE
from meadow.errors import MeadowError
from meadow.pins import Pins
from meadow.protocol.requests import Context, Request

NOT_SUMMED = {"describe", "fingerprint", "personalize"}  # the parts whose answers a secure run gets from each device


def require_protection(request: Request, context: Context, pins: Pins) -> None:
    if not (pins.require or pins.privacy_budget):
        return
    parts = {*request.parts} - {"measure"}  # for that, client/measuring.py sends only verdicts
    if not parts:
        return
    if not context.privacy and pins.privacy_budget:
        raise _declined("it has a privacy budget, and the run has no privacy", "privacy", "privacy_budget")
    if not context.privacy and "privacy" in pins.require:
        raise _declined("it requires privacy, and the run has none", "privacy", "require")
    is_secure = SECURE in request.stages or (parts <= NOT_SUMMED and SECURE in (context.needs or ()))
    if SECURE in pins.require and not is_secure:
        raise _declined(f"it requires {SECURE}, and the request goes without", SECURE, "require")


def _declined(problem: str, setting: str, pin: str) -> MeadowError:
    hint = f"Set training.{setting}, or remove the device's {pin} and run fleet deploy."
    return MeadowError(problem, hint, "protection_required")

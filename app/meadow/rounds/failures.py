"""Puts devices' failures into words."""

from collections.abc import Mapping

from meadow.errors import InputError, MeadowError
from meadow.protocol.device_limits import SITTING_OUT
from meadow.protocol.replies import Failure
from meadow.text import list_names


def by_reason(failures: Mapping[str, Failure], with_hints: bool = False) -> list[str]:
    """Return a line for each reason, with the devices that share it."""
    names: dict[str, list[str]] = {}
    for name, failure in sorted(failures.items()):
        reason = f"{failure.reason}. {failure.hint}" if with_hints and failure.hint else failure.reason
        names.setdefault(reason, []).append(name)
    return [f"{list_names(devices)}: {reason}" for reason, devices in names.items()]


def devices_failed(what: str, failures: Mapping[str, Failure]) -> MeadowError:
    hints = " ".join(dict.fromkeys(failure.hint for failure in failures.values() if failure.hint))
    mistake = all(failure.code == "input" for failure in failures.values())
    message = "\n  ".join([f"{what}:", *by_reason(failures)])
    code = "input" if mistake else "devices_failed"
    return MeadowError(message, hints or "See the devices' logs.", code, _to_json(failures))


def too_few_devices(what: str, missing: Mapping[str, Failure]) -> MeadowError:
    lines = by_reason(missing) or ["the fleet has no other devices"]
    hint = "Bring them back, or lower the minimum, and carry on with --resume. training.wait_limit sets the wait."
    if any(failure.code in SITTING_OUT for failure in missing.values()):
        hint += " A device's hours and temperature are set in devices.NAME.limits."
    return MeadowError("\n  ".join([f"{what}:", *lines]), hint, "too_few_devices", _to_json(missing))


def _to_json(failures: Mapping[str, Failure]) -> dict[str, dict[str, str]]:
    return {name: failure.to_json() for name, failure in sorted(failures.items())}


def patience_on_anomalies() -> InputError:
    problem = "training.patience would choose the round that best reconstructs the test data's anomalies"
    return InputError(problem, "Leave it out, or keep only normal examples as test data.")

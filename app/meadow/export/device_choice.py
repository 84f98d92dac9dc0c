"""Chooses the threshold and the weights that `--device` means."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from meadow import formats
from meadow.data.schema import Schema
from meadow.errors import InputError
from meadow.export.personal_weights import CHOICE, read_personal_weights
from meadow.runs.folder import RunFolder
from meadow.text import list_names
from meadow.trainer.errors import Refusal


@dataclass(frozen=True)
class Choice:
    threshold: float | None = None  # for anomalies
    weights: bytes | None = None  # the device's personal ones, in place of the shared ones
    device: str | None = None  # the device's name, if the threshold or the weights are its own
    notes: list[str] = field(default_factory=list)

    def facts(self) -> dict[str, Any]:
        """Return what meadow.json says of the choice."""
        facts = {"threshold": self.threshold, "device": self.device, "personal": self.weights and True}
        return {key: value for key, value in facts.items() if value is not None}


def choose_for_device(
    run: RunFolder | None, schema: Schema, round: int | None, device: str | None, is_saved: bool = False
) -> Choice:
    """Return what `device`, or with None the whole fleet, uses with the model of `round`.

    `is_saved` says that the model is a model.keras, whose own `schema` holds its threshold.
    """
    record: Mapping[str, Any] = run.read() if run else {}
    stored = schema.threshold if is_saved else None
    if device is not None:
        _require_known(device, _device_names(run))
    if schema.anomalies:
        of_fleet = record.get("anomalies", {}).get("threshold", stored)
        if of_fleet is None or round != record.get("model_round"):
            raise _no_threshold(record, round)
        return _choose_threshold(of_fleet, own_thresholds(record), device)
    if run is None or device is None:
        return Choice()
    return _choose_weights(run, round, device)


def own_thresholds(record: Mapping[str, Any]) -> dict[str, float]:
    """Return the thresholds by device, leaving out the devices that use the fleet's."""
    if not isinstance(thresholds := record.get("threshold"), dict):
        return {}
    return {name: value for name, value in thresholds.items() if value != record["anomalies"]["threshold"]}


def chose_personal(record: Mapping[str, Any], device: str) -> bool:
    """Whether the device has stored weights of its own. One that hides its choice always has."""
    return hides_choice(record, device) or record.get("personal", {}).get(device, {}).get("chosen") == "personal"


def hides_choice(record: Mapping[str, Any], device: str) -> bool:
    """Whether only the device knows if its weights are the tuned or the shared ones."""
    return bool(record.get("personal", {}).get(device, {}).get("withheld") == "privacy")


def why_shared(record: Mapping[str, Any], device: str) -> str:
    """Return why a device that has no personal model uses the shared one."""
    if "personal" not in record:
        return "the run has no personal models"
    if (entry := record["personal"].get(device)) is None:
        return "it tuned no model in this run"
    return "it chose that over its tuned one" if "chosen" in entry else f"it tuned no model ({entry.get('reason')})"


def _choose_threshold(of_fleet: float, own: dict[str, float], device: str | None) -> Choice:
    if device is None:
        return Choice(
            of_fleet, notes=["This is the fleet's threshold. --device NAME gives a device's own."] * bool(own)
        )
    if device in own:
        return Choice(own[device], device=device)
    return Choice(of_fleet, notes=[f"{device} uses the fleet's threshold."])


def _choose_weights(run: RunFolder, round: int | None, device: str) -> Choice:
    record = run.read()
    if not chose_personal(record, device):
        return Choice(notes=[f"This is the shared model, which {device} uses: {why_shared(record, device)}."])
    if not record.get("local"):
        hint = "fleet publish has the device convert its own model. For the shared model, leave out --device."
        raise InputError(f"the personal weights of {device} stay on that device", hint)
    if round != (tuned_from := record["model_round"]):
        problem = f"the personal model of {device} was tuned from round {tuned_from}, not from round {round}"
        raise InputError(problem, f"Give --round {tuned_from}, or leave out --device.")
    try:
        weights, said = read_personal_weights(run.personal_weights(device), round), run.personal / device / CHOICE
        notes = [f"This is the model that {device} chose, tuned or shared. {said} says which."]
        return Choice(weights=weights, device=device, notes=notes * hides_choice(record, device))
    except Refusal as error:
        raise InputError(f"{device}: {error}", error.hint) from None


def _no_threshold(record: Mapping[str, Any], round: int | None) -> InputError:
    if "threshold" in record:
        problem = f"round {round} has no threshold: it was set for the model of round {record['model_round']}"
        return InputError(problem, f"Give --round {record['model_round']}.")
    problem = "this model has no threshold for anomalies: that is set when a run completes"
    return InputError(problem, "Wait for the run, or complete it with --resume.")


def _device_names(run: RunFolder | None) -> set[str]:
    if run is None:
        return set()
    record = run.read()
    names = {*record.get("personal", ()), *record.get("anomalies", {}).get("devices", ())}
    if record.get("local") and record["local"]["devices"]:
        names.update(run.local_devices())
    with suppress(InputError, FileNotFoundError):
        names.update(formats.read_versioned(run.devices, formats.RUN)["devices"])
    return names


def _require_known(device: str, names: set[str]) -> None:
    if not names:
        raise InputError("this model has no record of its run's devices", "Name a whole run, or leave out --device.")
    if device not in names:
        raise InputError(f"the run has no device {device!r}", f"Give --device one of {list_names(sorted(names))}.")

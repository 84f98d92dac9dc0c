"""Decides which of a run's models a device gets: the shared one, one with its own threshold, or its personal one."""

from dataclasses import dataclass

from meadow.export.device_choice import chose_personal, hides_choice, own_thresholds, why_shared
from meadow.runs.record import RunRecord

HIDDEN = "It has the weights that it chose, tuned or shared. Under privacy, only the device knows which."


@dataclass(frozen=True)
class ModelChoice:
    is_personal: bool = False
    has_own_threshold: bool = False
    note: str | None = None  # why a device gets the shared model, in a run where others may not


def choose_model(record: RunRecord, round: str | int, device: str) -> ModelChoice:
    thresholds = record.get("threshold")
    if not isinstance(thresholds, dict) and "personal" not in record:
        return ModelChoice()
    shared = "the fleet's threshold" if isinstance(thresholds, dict) else "the shared model"
    if record.get("local"):
        return ModelChoice(note=f"It has {shared}, since the run's devices were simulated on one machine.")
    if isinstance(thresholds, dict):
        if device in own_thresholds(record):
            return ModelChoice(has_own_threshold=True)
        return ModelChoice(note=f"It has {shared}, since the run set no other for it.")
    if not chose_personal(record, device):
        return ModelChoice(note=f"It has {shared}: {why_shared(record, device)}.")
    final = record["model_round"] if record["status"] == "completed" else None
    if {"final": final, "best": record["best_round"]}.get(str(round), round) != record["model_round"]:
        return ModelChoice(note=f"It has {shared}: its personal one belongs to round {record['model_round']}.")
    return ModelChoice(is_personal=True, note=HIDDEN if hides_choice(record, device) else None)

"""The settings of a resumed run: its own, plus `--set` and what has been edited in the config file since."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fleet.config.document import Document
from fleet.config.load import Config, load_config, validate
from meadow.runs.privacy_conflicts import fixed_by_privacy
from meadow.runs.privacy_resume import lack_of_epsilon
from meadow.runs.record import RunRecord, settings_of
from meadow.settings import AS_IN_0_2, AUTO, BUILT_IN_MODELS, Training

# These settings cannot change within a run, since they decide what the weights and the data mean.
FIXED = (
    *("framework", "model", "loss", "metrics", "data", "partition", "holdout", "scale", "target", "strategy", "seed"),
    *("label", "inputs", "ignore", "categorical", "window", "image_size"),
    *("missing", "subfolders", "encoding", "time", "max_gap"),
    *("horizon", "class_weight", "sample_rate", "clip_length", "secure_aggregation"),
)
# These apply once the rounds are over, so a change gives even a completed run something to do.
CLOSING = ("patience", "personalize", "compare_local", "false_alarms", "threshold")
START_ANEW = "Leave it as it was, or start a new run from these weights with --from."

Sections = dict[str, dict[str, Any]]


def resumed_config(
    record: RunRecord, file_then: Sections, file_now: Sections, file: Path | None, assignments: Sequence[str]
) -> Config:
    document = Document({"training": settings_of(record), "server": {"data": record["server_data"]}})
    origins = load_config(file).document.origins
    for section, values in file_now.items():
        for key, value in values.items():
            if value != file_then[section].get(key, _default(key, value)):
                document.values[section][key] = value
                if (section, key) in origins:
                    document.origins[section, key] = origins[section, key]
    config = validate(document, assignments)
    before = Training.model_validate(settings_of(record))
    if config.fleet.training.model == AUTO and before.model in BUILT_IN_MODELS:  # the run has made its choice
        config = validate(config.document, [f"training.model={before.model}"])
    settings = config.fleet.training
    for key in FIXED:
        if getattr(settings, key) != getattr(before, key):
            stored = before.model_dump(mode="json").get(key, getattr(before, key))
            problem = f"training.{key} cannot change within a run, which has {stored!r}"
            raise config.mistake(f"training.{key}", problem, START_ANEW)
    if changed := fixed_by_privacy(before, settings):
        raise config.mistake("training.privacy", changed, START_ANEW)
    if settings.rounds < record["rounds_completed"]:
        problem = f"training.rounds is {settings.rounds}, but the run has completed {record['rounds_completed']}"
        raise config.mistake("training.rounds", problem, "Raise it.")
    if lack := lack_of_epsilon(record, before, settings):
        raise config.mistake("training.privacy", *lack)
    return config


def has_more_to_do(record: RunRecord, settings: Training) -> bool:
    """Whether resuming with these settings would train a round, or change what follows the last one."""
    before = Training.model_validate(settings_of(record))
    has_rounds_left = settings.rounds > record["rounds_completed"] and not record.get("stopped_early")
    entries = [*record.get("personal", {}).values(), *record.get("anomalies", {}).get("left_out", {}).values()]
    has_missed_a_device = any("left_out" in each for each in entries)
    return has_rounds_left or has_missed_a_device or any(getattr(settings, k) != getattr(before, k) for k in CLOSING)


def _default(key: str, otherwise: Any) -> Any:
    """Return the value of a key that the file lacked when the run began, since Meadow 0.2 had no such key."""
    return AS_IN_0_2[key] if key in CLOSING and key in AS_IN_0_2 else otherwise


def nothing_to_resume(record: RunRecord) -> str:
    key = "patience" if record.get("stopped_early") else "rounds"
    return f"The run is complete. To extend it, raise training.{key}."

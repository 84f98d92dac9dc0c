"""The settings of a resumed run: its own, plus `--set` and what has been edited in the config file since."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fleet.config.document import Document
from fleet.config.load import Config, load_config, validate
from meadow.runs.record import RunRecord, settings_of
from meadow.settings import Training

# These settings cannot change within a run, since they decide what the weights and the data mean.
FIXED = (
    *("model", "loss", "metrics", "data", "partition", "holdout", "scale", "target", "strategy", "seed"),
    *("label", "inputs", "ignore", "categorical", "window", "image_size"),
    *("missing", "subfolders", "encoding", "time", "max_gap"),
)
START_ANEW = "Leave it as it was, or start a new run from these weights with --from."

Sections = dict[str, dict[str, Any]]


def resumed_config(
    record: RunRecord, file_then: Sections, file_now: Sections, file: Path | None, assignments: Sequence[str]
) -> Config:
    document = Document({"training": settings_of(record), "server": {"data": record["server_data"]}})
    origins = load_config(file).document.origins
    for section, values in file_now.items():
        for key, value in values.items():
            if value != file_then[section].get(key, value):
                document.values[section][key] = value
                if (section, key) in origins:
                    document.origins[section, key] = origins[section, key]
    config = validate(document, assignments)
    settings, before = config.fleet.training, Training.model_validate(settings_of(record))
    for key in FIXED:
        if getattr(settings, key) != getattr(before, key):
            problem = f"training.{key} cannot change within a run, which has {before.model_dump(mode='json')[key]!r}"
            raise config.mistake(f"training.{key}", problem, START_ANEW)
    if settings.rounds < record["rounds_completed"]:
        problem = f"training.rounds is {settings.rounds}, but the run has completed {record['rounds_completed']}"
        raise config.mistake("training.rounds", problem, "Raise it.")
    return config

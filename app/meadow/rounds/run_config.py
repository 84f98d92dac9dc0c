"""What stays the same in every round of a run. It is read from the run's folder once."""

from meadow.aggregation.pipeline import Aggregation
from meadow.aggregation.stages import stage_class, stages_of
from meadow.errors import InputError
from meadow.protocol.requests import FEATURES
from meadow.runs.conflicts import conflicts
from meadow.runs.folder import RunFolder
from meadow.runs.privacy_conflicts import require_private_strategy
from meadow.runs.record import is_from_0_2
from meadow.settings import Training
from meadow.strategies.catalogue import NEED_ONLY_THE_MEAN


class RunConfig:
    _aggregation_class = Aggregation
    signature: dict[str, str] | None = None
    night: float | None = None

    def __init__(self, run: RunFolder) -> None:
        """Raise InputError if the strategy cannot be loaded, or if two settings cannot work together."""
        record, settings = run.read(), run.settings()
        self.run, self.run_id, self.settings = run, record["id"], settings
        self.device_settings = {name: settings.overridden(changes) for name, changes in record["overrides"].items()}
        self.gpu = settings.gpu_options
        self.device_gpu = {name: each.gpu_options for name, each in self.device_settings.items()}
        self.minimums = {"train": settings.devices_needed_to_train, "evaluate": settings.devices_needed_to_evaluate}
        self.is_0_2 = is_from_0_2(record)
        self.is_check = record.get("check", False)  # `fleet train --check` takes one step on each device
        self.aggregation = self._aggregation_class(settings.strategy, run.strategy)
        self.stages = stages_of(settings)
        self.needs = {*self.stages, *_features(settings)}  # in every request, so a device is refused when it joins
        if signature := record.get("signature"):
            self.signature, self.night = signature, record.get("scheduled")
            self.needs.add("signed_jobs")
        for conflict in conflicts(settings, record["server_data"] is not None):
            raise InputError(conflict.problem, conflict.hint)
        require_private_strategy(settings, self.aggregation.device_options)
        for name in self.stages:
            if stage_class(name).needs_the_mean() and not self.aggregation.mean_only:
                problem = f"{name} works on the mean of the updates, and the strategy needs each device's own"
                raise InputError(problem, f"Set training.strategy to one of {', '.join(NEED_ONLY_THE_MEAN)}.")


def _features(settings: Training) -> list[str]:
    """Return what the settings need of a device that Meadow 0.2 lacks."""
    used = {
        "anomalies": settings.target == "anomalies",
        "targets": settings.target == "labels" or len(settings.labels) > 1,
        "horizon": settings.horizon,
        "class_weight": settings.class_weight,
        "user_by": settings.partition.by,
        "sparse": settings.compression == "sparse",
        "personalize": settings.personalize,
        "privacy": settings.privacy,
        "secure_aggregation": settings.secure_aggregation,
        settings.framework: settings.framework in FEATURES,
        settings.model: settings.model in FEATURES,
    }
    return [name for name, is_used in used.items() if is_used]

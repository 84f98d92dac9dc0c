"""Pairs of settings that cannot work together. A run that has one is refused before it starts."""

from collections.abc import Iterator
from typing import NamedTuple

from meadow.frameworks import PYTORCH
from meadow.runs.privacy_conflicts import privacy_conflicts
from meadow.runs.secure_conflicts import secure_conflicts
from meadow.settings import SAVED_MODELS, Training


class Conflict(NamedTuple):
    key: str  # under `training:`
    problem: str
    hint: str


def conflicts(settings: Training, has_server_data: bool) -> Iterator[Conflict]:
    for key, needs, hint in _unmet_needs(settings, has_server_data):
        yield Conflict(key, f"training.{key} {needs}", hint)


def warnings_about(settings: Training) -> Iterator[str]:
    """Yield a notice for each pair that works, but poorly."""
    if settings.compression == "sparse" and (name := settings.strategy.name) in ("fedadam", "fedyogi"):
        yield (
            f"Warning: {name} can lose several points of accuracy under compression: sparse, which delays most changes."
            " Compare with compression: int8, or use fedavg"
        )


def _unmet_needs(settings: Training, has_server_data: bool) -> Iterator[tuple[str, str, str]]:
    yield from privacy_conflicts(settings)
    yield from secure_conflicts(settings)
    target, has_several = settings.target, len(settings.labels) > 1
    if settings.framework == PYTORCH:
        if settings.model.endswith(SAVED_MODELS):
            hint = "Set framework to tensorflow, or write the model as a torch.nn.Module in a task.py."
            yield "model", "is a Keras model, and framework is pytorch", hint
        if settings.xla:
            yield "xla", "is TensorFlow's compiler, and framework is pytorch", "Leave it out."
    if settings.compression == "sparse" and (name := settings.strategy.name) in ("median", "trimmed_mean"):
        why = f"each device sends other weights, and {name} would drop most of them as outliers"
        yield "compression", f"is sparse, which cannot work with {name}: {why}", "Set it to int8."
    if target == "anomalies":
        if settings.personalize:
            why = "without labels, a device cannot tell which model finds anomalies better"
            yield "personalize", f"cannot work with anomalies: {why}", "Set training.threshold to device instead."
        if settings.horizon:
            yield "horizon", "makes a forecast, and training.target asks for anomalies", "Leave one of them out."
        if (scheme := settings.partition.scheme) in ("dirichlet", "shards"):
            yield "partition", f"is {scheme}, which divides by class, and anomalies have none", "Use iid or natural."
        if has_several:
            yield "label", "names several columns, and one is enough to judge anomalies", "Name the column of faults."
    else:
        for key in ("false_alarms", "threshold"):
            if getattr(settings, key) != Training.model_fields[key].default:
                yield key, "is only for finding anomalies", "Set training.target to anomalies, or leave it out."
    if settings.horizon and target in ("classes", "labels"):
        yield "horizon", f"predicts quantities, and training.target is {target}", "Leave training.target out."
    if settings.class_weight and (settings.horizon or has_several or target not in ("auto", "classes")):
        hint = "Leave it out. For several outputs, weight each in the model's own loss."
        yield "class_weight", "needs one class for each example, and this job has other targets", hint
    if settings.patience and not (settings.evaluate_fraction or has_server_data):
        yield "patience", "watches the test loss, and nothing evaluates", "Raise training.evaluate_fraction above 0."

"""Settings that would void the guarantee of `privacy`, or that need what a private device withholds."""

from collections.abc import Iterator, Mapping
from typing import Any

from meadow.errors import InputError
from meadow.privacy.accountant import least_epsilon
from meadow.privacy.statement import rounded_up
from meadow.settings import Training

NEEDS_THE_LOSS = "weighs devices by their training loss, which privacy withholds"
OTHER_STRATEGY = "Choose another strategy, such as fedavg."


def privacy_conflicts(settings: Training) -> Iterator[tuple[str, str, str]]:
    """Yield each conflict's key under `training:`, its problem and its fix."""
    if not (privacy := settings.privacy):
        return
    if privacy.epsilon < (least := 2 * least_epsilon(privacy.delta)):
        problem = f"has an epsilon of {privacy.epsilon:g}, which is too small to be accounted for at this delta"
        yield "privacy", problem, f"Raise it to {rounded_up(least)} or more."
    if settings.compare_local:
        why = "each device would train a second model on its examples, and send that model's scores"
        yield "compare_local", f"cannot work with privacy: {why}", "Leave it out."
    if settings.strategy.name == "qfedavg":
        yield "strategy", f"is qfedavg, which {NEEDS_THE_LOSS}", OTHER_STRATEGY
    if privacy.classes and settings.class_weight == "balanced":
        why = "devices do not count the classes that privacy.classes declares"
        yield "class_weight", f"cannot be balanced: {why}", "Give the weights yourself, such as {fault: 10}."
    if privacy.classes and (settings.horizon or settings.target in ("values", "anomalies")):
        yield "privacy", "declares classes, and this job has none", "Leave privacy.classes out."
    listed = {name.casefold() for name in settings.categorical}
    for name, column in (privacy.columns or {}).items():
        if name.casefold() in listed and not column.categories:
            hint = "Give its categories, or take it out of training.categorical."
            yield "privacy", f"gives {name!r} a scale, and training.categorical lists it", hint


def require_private_strategy(settings: Training, device_options: Mapping[str, Any]) -> None:
    """Raise InputError if a strategy of the user's own asks the devices for what they withhold."""
    if settings.privacy and device_options.get("loss_before"):
        raise InputError(f"training.strategy asks for loss_before, and so {NEEDS_THE_LOSS}", OTHER_STRATEGY)


def fixed_by_privacy(before: Training, now: Training) -> str | None:
    """Return why a run cannot be resumed with these settings, or None if it can."""
    if bool(before.privacy) != bool(now.privacy):
        return f"training.privacy cannot be switched {'off' if before.privacy else 'on'} within a run"
    for key in ("classes", "columns"):
        if getattr(before.privacy, key, None) != getattr(now.privacy, key, None):
            return f"training.privacy.{key} cannot change within a run"
    return None

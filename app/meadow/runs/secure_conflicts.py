"""The settings that cannot work with secure aggregation, since they need one device's update or metrics."""

from collections.abc import Iterator

from meadow.errors import InputError
from meadow.settings import Training
from meadow.strategies.catalogue import NEED_ONLY_THE_MEAN

CANNOT = "cannot work with training.secure_aggregation"


def secure_conflicts(settings: Training) -> Iterator[tuple[str, str, str]]:
    """Yield the key, the problem that follows its name, and the hint."""
    if not settings.secure_aggregation:
        return
    if (name := settings.strategy.name) not in NEED_ONLY_THE_MEAN:
        problem = f"{CANNOT}: {name} is given each device's update, and the server learns only their sum"
        yield "strategy", problem, f"Use one of {', '.join(NEED_ONLY_THE_MEAN)}."
    if settings.compression != "none":
        yield "compression", f"{CANNOT}: updates with a scale of their own do not add up under masks", "Leave it out."
    if settings.compare_local:
        yield "compare_local", f"{CANNOT}: it shows each device's own metrics", "Leave it out."
    if settings.threshold == "device":
        yield "threshold", f"{CANNOT}: a device's own threshold shows its scores", "Set it to fleet."
    if settings.fraction < 1 and not settings.privacy:
        problem = f"{CANNOT}: sums over changing sets of devices can be solved for one device's update"
        yield "fraction", problem, "Set it to 1, or add training.privacy."


def require_secure_minimum(settings: Training, devices: int) -> None:
    if settings.secure_aggregation and (needed := settings.secure_aggregation.min_devices) > devices:
        problem = f"training.secure_aggregation sums over {needed} or more devices, and the run has {devices}"
        raise InputError(problem, "Give the run more devices, or leave secure_aggregation out.")

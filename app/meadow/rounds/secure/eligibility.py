"""Which devices a run with secure aggregation can use, and whether they are enough."""

from collections.abc import Mapping

from meadow.data.description import Description
from meadow.errors import InputError
from meadow.protocol.replies import Failure
from meadow.rounds.participants import Devices
from meadow.settings import Training

ONLY_EVALUATES = Failure(
    "secure_aggregation",
    "it only evaluates, and its own metrics would reach the server",
    "Under training.secure_aggregation, such a device takes no part.",
)


def unable_to_mask(settings: Training, answers: Mapping[str, object]) -> dict[str, Failure]:
    evaluators = [name for name, data in answers.items() if isinstance(data, Description) and data.evaluate_only]
    return dict.fromkeys(evaluators if settings.secure_aggregation else (), ONLY_EVALUATES)


def require_enough_to_sum(settings: Training, devices: Devices) -> None:
    """Raise InputError if too few devices have test data, and no other is awaited."""
    if not (settings.secure_aggregation and settings.evaluate_fraction) or {*devices.absent().values()} - {
        ONLY_EVALUATES
    }:
        return
    having, needed = sum(data.test > 0 for data in devices.described.values()), settings.secure_aggregation.min_devices
    if having < needed:
        problem = f"{having} device(s) have test examples, and training.secure_aggregation sums over {needed} or more"
        raise InputError(problem, "Add data, or set training.evaluate_fraction to 0.")

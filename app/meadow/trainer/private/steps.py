"""What a framework must supply for DP-SGD."""

from abc import ABC, abstractmethod
from typing import Any, Dict, Optional

MOST_AT_ONCE = 64  # examples
GRADIENT_VALUES = 1 << 22  # held at once: 16 MB


def piece_size(weights: int) -> int:
    """Return how many examples' gradients fit in memory together, for a model with so many trainable `weights`."""
    return max(1, min(MOST_AT_ONCE, GRADIENT_VALUES // weights))


class PrivateSteps(ABC):
    """A model's per-example gradients and its optimizer. A gradient is one flat array of all trainable tensors."""

    size: int  # the number of trainable weights
    piece: int  # the most examples that `clipped_sum` is given
    has_own_optimizer = False  # whether the user's model brings one

    @abstractmethod
    def start_round(self, learning_rate: Optional[float], mu: float, steps_before: int) -> None:
        """Reset the optimizer, as plain training does. Nothing here may depend on the data, not even class weights."""

    @abstractmethod
    def clipped_sum(self, x: Any, y: Any, clip: float) -> Any:
        """Return the sum of a batch's gradients, each scaled down to a norm of at most `clip`. No state changes.

        An example's gradient depends on no other example, and counts as zero if it is not finite. Dropout and
        augmentation are seeded from `secret_seeds`.
        """

    @abstractmethod
    def apply(self, gradient: Any) -> None:
        """Take one optimizer step with this float32 gradient, plus the terms that depend on no data, as FedProx's."""

    @abstractmethod
    def end_round(self) -> Dict[str, Any]:
        """Return the round's `steps`, if a learning-rate schedule needs them."""

    def is_machine_error(self, error: Exception) -> bool:
        """Whether the error is a fault of the machine, which no example can cause."""
        return False

"""The objective for targets of varying length. Only the user's steps read those, so they give every figure."""

from typing import Any, Dict, Iterator, Optional

from meadow.trainer.batches import Encoder, Examples
from meadow.trainer.errors import Refusal
from meadow.trainer.inputs import Inputs
from meadow.trainer.pytorch.metrics import Metrics


class PackedEncoder(Encoder):
    """Leaves the targets as the rows of bytes that `unpack_targets` takes."""

    def batches(self, examples: Examples, rows: Any, size: int, limit: Optional[int] = None) -> Iterator[Any]:
        return self.input_batches(examples, rows, size, limit)


class VaryingObjective:
    """Stands in for an `Objective` that has no loss of its own."""

    has_loss = is_sum = False

    def __init__(self, inputs: Inputs, definition: Dict[str, Any], task: Any) -> None:
        if not task.train_step:
            raise Refusal(
                "the Dataset's targets vary in length, so no loss function can take them as one tensor",
                "Define train_step(model, inputs, targets), which gets them as a list and returns the loss. "
                "Or give every target the same shape.",
            )
        self.encoder = PackedEncoder(definition["schema"], inputs, "values", (1,))
        self.metrics = Metrics()
        self.notes = [
            f"Warning: the targets vary in length, so {hook} is not used. Only train_step and test_step give figures"
            for hook in ("build_loss", "build_metrics")
            if getattr(task, hook)
        ]

    def start_training(self, examples: Examples) -> None:
        """Do nothing, since there are no class weights to scale."""

    def weight(self, targets: Any) -> float:
        return float(len(targets))

    def step_targets(self, name: str, targets: Any) -> Any:
        return targets

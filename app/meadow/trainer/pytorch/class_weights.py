"""Weighs each training example's loss by its class, as the TensorFlow backend does."""

from typing import Any, Callable, Optional

import numpy as np
import torch

from meadow.trainer.batches import Encoder, Examples
from meadow.trainer.errors import Refusal
from meadow.trainer.importance import importance
from meadow.trainer.pytorch.targets import Target

OR_REMOVE = "Or remove training.class_weight."


class ClassWeights:
    def __init__(self, each: Optional[Callable[[Any, Any, bool], Any]], target: Target, encoder: Encoder) -> None:
        """`each` gives each example's loss, and is None for a loss that cannot."""
        if each is None:
            raise Refusal(
                "class weights need a loss for each example, and the loss of build_loss gives one for the whole batch",
                f'Let it return a value for each example, as with reduction="none". {OR_REMOVE}',
            )
        self._each, self._target, self._encoder = each, target, encoder
        self._by_class = torch.tensor(target.schema["class_weights"], dtype=torch.float32)

    def scale_for(self, examples: Optional[Examples]) -> None:
        """Divide the weights by the importance of a device with these training examples. Privacy gives none."""
        schema = self._target.schema
        factor = 1.0 if examples is None else importance(self._encoder.class_counts(examples), schema)
        self._by_class = torch.from_numpy(np.divide(schema["class_weights"], factor).astype("float32"))

    def losses(self, outputs: Any, y: Any) -> Any:
        """Return each example's weighted loss. A soft target, as from mixup, has its classes' mean weight."""
        values = self._each(outputs, y, True)
        by_class = self._by_class = self._by_class.to(y.device)
        if self._target.form == "index" and self._target.is_rows(y):
            weights = y[:, : len(by_class)] @ by_class
        elif self._target.form == "binary":
            weights = torch.lerp(by_class[0], by_class[-1], y.reshape(-1).float())
        else:
            weights = by_class[y.reshape(-1).long()]
        return values * weights.to(values.device)


def require_weighable(task: Any, loss: Any) -> None:
    """Raise Refusal if the user's code would train without the class weights, or apply a second set."""
    if task.train_step:
        raise Refusal(
            "class weights apply to the loss of build_loss or training.loss, and train_step computes its own",
            f"Use build_loss in place of train_step. {OR_REMOVE}",
        )
    for name in ("weight", "pos_weight"):
        if torch.is_tensor(getattr(loss, name, None)):
            raise Refusal(
                f"the loss of build_loss has a `{name}`, so training.class_weight would weigh the classes twice",
                f"Remove that `{name}`. {OR_REMOVE}",
            )

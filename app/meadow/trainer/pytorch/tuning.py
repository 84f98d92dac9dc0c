"""The steps of tuning a personal model on soft targets. They have their own optimizer, and leave the model's alone."""

from typing import Any, List, Optional, Tuple

import numpy as np
import torch

from meadow.trainer.backend import BaseTuner
from meadow.trainer.heads import ADAM_RATE, Head, heads_of, rate_for_adam


class Tuner(BaseTuner):
    """Runs the model in eval mode, so that synthetic inputs never reach batch normalisation's statistics."""

    def __init__(self, learner: Any) -> None:
        self.weights, self._network, self._encoder = learner.weights, learner.network, learner.encoder
        self._own_optimizers = learner.optimizers
        self.heads: List[Head] = []
        if learner.objective.has_loss:
            outputs = self._encoder.by_target(learner.predict(self._encoder.blank_batch()[0]))
            self.heads = heads_of(self._encoder, learner.definition["schema"], [each.shape[1:] for each in outputs])
        is_class = [bool(head.classes) for head in self.heads for _ in range(head.width)]
        self._is_class = torch.tensor(is_class, dtype=torch.bool, device=self._network.device)
        self._optimizer: Any = None

    def predict(self, inputs: List[Any]) -> Any:
        with torch.no_grad():
            columns = self._columns(self._tensors(inputs))
        return torch.where(self._is_class, columns.exp(), columns).cpu().numpy()

    def input_gradients(self, inputs: List[Any], columns: Any) -> Tuple[Any, List[Any]]:
        tensors = [each.requires_grad_() for each in self._tensors(inputs)]
        chosen = torch.as_tensor(columns, dtype=torch.int64, device=self._network.device)
        reached = self._columns(tensors).gather(1, chosen[:, None])[:, 0]
        gradients = torch.autograd.grad(reached.sum(), tensors, allow_unused=True)
        return _array(reached), [None if each is None else _array(each) for each in gradients]

    def start(self, learning_rate: Optional[float]) -> float:
        trainable = [each for each in self._network.parameters() if each.requires_grad]
        self._optimizer = torch.optim.Adam(trainable, ADAM_RATE)
        self._own_optimizers.start_round(0, learning_rate)
        own = self._own_optimizers.current[0]
        rate = max(group.get("initial_lr", group["lr"]) or 0 for group in own.param_groups)
        self._own_optimizers.end_round()
        return rate_for_adam(learning_rate or float(rate), type(own).__name__)

    def step(self, inputs: List[Any], targets: Any, weights: Any, learning_rate: float) -> None:
        targets, weights = (torch.as_tensor(each).float().to(self._network.device) for each in (targets, weights))
        is_given, targets = ~targets.isnan(), targets.nan_to_num(0.0)
        columns = self._columns(self._tensors(inputs))
        losses = torch.where(self._is_class, -targets * columns, (columns - targets) ** 2) * is_given
        self._optimizer.param_groups[0]["lr"] = learning_rate
        self._optimizer.zero_grad(set_to_none=True)
        (losses.sum(1) * weights).sum().backward()
        self._optimizer.step()
        self._optimizer.zero_grad(set_to_none=True)

    def _tensors(self, inputs: List[Any]) -> List[Any]:
        return [self._network.tensors(np.array(each, "float32")) for each in inputs]

    def _columns(self, inputs: List[Any]) -> Any:
        """Return each class's log-probability, and each quantity in standard deviations."""
        self._network.eval()
        inputs = [each.clone() for each in inputs]  # the module may change its input in place
        # cuDNN has no backward pass for a recurrent layer in eval mode.
        with torch.backends.cudnn.flags(enabled=False):
            outputs = self._encoder.by_target(self._network(inputs[0] if len(inputs) == 1 else tuple(inputs)))
        flat = [each.float().reshape(len(each), -1) for each in outputs]
        return torch.cat([_head_columns(head, flat[head.target][:, head.units]) for head in self.heads], 1)


def _head_columns(head: Head, values: Any) -> Any:
    if not head.classes:
        return values / head.deviation
    if values.shape[1] == 1:
        values = torch.cat([torch.zeros_like(values) if head.logits else 1 - values, values], 1)
    return (values if head.logits else (values.clamp(min=0) + 1e-20).log()).log_softmax(1)


def _array(tensor: Any) -> Any:
    return tensor.detach().float().cpu().numpy()

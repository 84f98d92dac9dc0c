"""The loss that the user's `build_loss` returns, and what it shows about the model's outputs."""

import copy
import inspect
import math
from functools import partial
from typing import Any, Callable, List, Optional

import torch
from torch import nn

from meadow.trainer.errors import Refusal
from meadow.trainer.pytorch.cross_entropies import cross_entropy_in
from meadow.trainer.pytorch.layout import map_tensors
from meadow.trainer.pytorch.losses import labelled_share
from meadow.trainer.pytorch.own_functions import Fitter, OwnFunction
from meadow.trainer.pytorch.targets import Target, are_log_probabilities
from meadow.trainer.pytorch.trial import follows_squashing, last_operation

OF_INDICES = (nn.CrossEntropyLoss, nn.NLLLoss)
OF_LOGS = ("NLLLoss", "nll_loss", "KLDivLoss", "kl_div")  # these take log-probabilities
UNBOUNDED = ("Addmm", "Add", "Mm", "Convolution", "MkldnnConvolution", "CudnnConvolution", "ThnnConv2D", "Mean")
ELEMENTWISE = (nn.MSELoss, nn.L1Loss, nn.SmoothL1Loss, nn.BCEWithLogitsLoss)
SURE = 4.0  # a logit


class OwnLoss:
    def __init__(self, loss: Any, outputs: Any, fitter: Fitter, notes: List[str]) -> None:
        """`outputs` are the module's for a trial. `self.targets` are the fitter's, read as this loss reads them."""
        if isinstance(loss, type) or not callable(loss):
            problem = f"build_loss returned {'a class' if isinstance(loss, type) else type(loss).__name__}, not a loss"
            raise Refusal(problem, "Return a function of (outputs, targets), such as nn.CrossEntropyLoss().")
        self.given, self._fitter, self._outputs = loss, fitter, map_tensors(torch.detach, outputs)
        self._lone = fitter.targets[0] if torch.is_tensor(outputs) and len(fitter.targets) == 1 else None
        if self._lone:
            notes += _check_pairing(loss, outputs, self._lone)
        if isinstance(loss, nn.Module) and any(each.requires_grad for each in loss.parameters()):
            notes.append(
                "Warning: the loss has parameters, which are not trained. To train them, put them in the model"
            )
        self._function = self._fitted(loss)
        self.is_sum = False
        once = self._function(
            map_tensors(lambda each: each.requires_grad_(each.is_floating_point()), self._copy()), fitter.y
        )
        if not (torch.is_tensor(once) and once.requires_grad):
            hint = "Return one tensor, and compute it from the outputs with no .item(), .detach(), argmax or NumPy."
            raise Refusal("the loss of build_loss has no gradient", hint)
        self._is_reduced = once.dim() == 0
        self.is_sum = getattr(loss, "reduction", None) == "sum" or self._doubles(float(once.detach().mean()))
        self._entropies = [
            cross_entropy_in(lambda targets: self._function(self._copy(), targets), fitter.y, y)
            for y in fitter.arrangement.unpack(fitter.y)
        ]
        self.targets = [self._read(at, output) for at, output in enumerate(fitter.arrangement.unpack(outputs))]
        has_one_label = not any(each.places or each.ignored >= 0 for each in self.targets)
        self.is_separable = type(loss) in ELEMENTWISE or (
            type(loss) in OF_INDICES and loss.weight is None and has_one_label
        )

    def __call__(self, outputs: Any, targets: Any, training: bool) -> Any:
        """Return the batch's loss: its sum if the user's loss gives that, and otherwise its mean."""
        value = self._function(outputs, targets)
        return value.mean() if value.dim() else value

    def share(self, y: Any) -> Any:
        """Return what PyTorch's cross-entropy divides by, or None if that is the number of examples."""
        entropy, target = self._entropies[0], self.targets[0]
        if not (entropy and entropy.is_mean and target.form == "index"):
            return None
        is_plain = entropy.weight is None and not target.places and entropy.ignored < 0
        weight = map_tensors(lambda each: each.to(y.device), entropy.weight)
        return None if is_plain else labelled_share(target, y, weight)

    def for_each_example(self) -> Optional[Callable[[Any, Any, bool], Any]]:
        """Return a function that gives each example's loss, or None if the loss is one of the whole batch."""
        function = self._function
        if self._is_reduced and isinstance(self.given, nn.Module) and hasattr(self.given, "reduction"):
            unreduced = copy.copy(self.given)
            unreduced.reduction = "none"
            function = self._fitted(unreduced)
        elif (
            self._is_reduced
            and inspect.isfunction(self.given)
            and "reduction" in inspect.signature(self.given).parameters
        ):
            function = self._fitted(partial(self.given, reduction="none"))
        values, whole = function(self._copy(), self._fitter.y), self(self._copy(), self._fitter.y, True)
        if values.shape[:1] != (self._fitter.count,):
            return None
        # What takes the mean of an example's values to its loss. Some reductions add those values up.
        mean = float(values.detach().mean()) * (self._fitter.count if self.is_sum else 1)
        factor = round(float(whole.detach()) / mean) if mean else 1
        return lambda outputs, y, _: function(outputs, y).reshape(len(y), -1).mean(1) * factor

    def _fitted(self, loss: Any) -> OwnFunction:
        if isinstance(loss, nn.Module):
            loss.to(self._fitter.device)
        if takes_indices(loss) and self._lone and self._lone.form == "index":
            lone, standard = self._lone, loss

            def loss(output: Any, y: Any) -> Any:
                """Put the classes where PyTorch wants them. Only indices can have an `ignore_index`."""
                is_soft = lone.is_rows(y) and not lone.schema["one_hot"]
                return standard(output.movedim(lone.axis, 1), y.movedim(lone.axis, 1) if is_soft else lone.indices(y))

        return OwnFunction(loss, self._outputs, self._fitter, "the loss of build_loss")

    def _copy(self) -> Any:
        return map_tensors(lambda each: each.clone(), self._outputs)

    def _doubles(self, once: float) -> bool:
        """Whether the loss is a sum, which twice the examples double."""
        try:
            batch = self._outputs, self._fitter.y
            outputs, y = map_tensors(lambda each: torch.cat([each, each]) if each.dim() else each, batch)
            return once != 0 and abs(float(self(outputs, y, False).detach()) / once - 2) < 0.01
        except Exception:  # one of the outputs has no batch axis
            return False

    def _read(self, at: int, output: Any) -> Target:
        """Return the target at this place as the loss reads it."""
        entropy = self._entropies[at]
        ignored = entropy.ignored if entropy else getattr(self.given, "ignore_index", None)
        target = self._fitter.targets[at]._replace(ignored=-100 if ignored is None else ignored)
        if target.form != "binary" or not target.logits:
            return target
        y, own = (self._fitter.arrangement.unpack(each)[at] for each in (self._fitter.y, self._outputs))

        def loss_with(values: Any) -> float:
            outputs = map_tensors(lambda each: (values if each is own else each).clone(), self._outputs)
            return float(self(outputs, self._fitter.y, False).detach())

        try:
            read = as_read_by(loss_with, target, y)
        except RuntimeError:  # as from BCELoss
            read = None
        if read is None and _is_unbounded(output):
            raise _needs_probabilities()
        return read or target._replace(logits=False, logits_in_training=False)


def as_read_by(loss_with: Callable[[Any], float], target: Target, y: Any) -> Optional[Target]:
    """Tell from a loss's values whether it takes a yes-or-no output as logits, as one choice, or as the label itself.

    `loss_with(output)` is the loss against the targets `y`. Return None if it takes only probabilities.
    """
    exact, sure, shifted = loss_with(y), loss_with((2 * y - 1) * SURE), loss_with(y + 1)
    if math.isnan(sure):
        return None
    if exact == loss_with(y + (1 - y) * SURE) == loss_with(y - (1 - y) * SURE):
        if exact == loss_with(-y):  # the loss does not depend on this output at all
            return target
        raise Refusal(
            "the loss ignores the outputs for the label 0, as a loss for the labels -1 and 1 does",
            "Your code gets the labels as 0 and 1, however they are stored. Give that loss `2 * targets - 1`.",
        )
    if target.units > 1 and abs(shifted - exact) < 1e-5 * abs(exact):  # a softmax ignores a shift
        return target._replace(form="one_hot")
    return target.fitted_to_numbers() if exact < sure else target


def takes_indices(loss: Any) -> bool:
    """Whether this is one of PyTorch's losses for class indices."""
    return isinstance(loss, OF_INDICES) or loss is nn.functional.cross_entropy or loss is nn.functional.nll_loss


def _is_unbounded(output: Any) -> bool:
    return last_operation(output) in UNBOUNDED and not follows_squashing(output)


def _needs_probabilities() -> Refusal:
    hint = "Use nn.BCEWithLogitsLoss(), or end the model with a sigmoid."
    return Refusal("the loss of build_loss takes probabilities, but the model returns logits", hint)


def _check_pairing(loss: Any, output: Any, target: Target) -> List[str]:
    """Raise Refusal if one of PyTorch's losses cannot train this output. Return a warning if it trains it badly."""
    name, logits = getattr(loss, "__name__", type(loss).__name__), target.logits_in_training
    if takes_indices(loss) and target.units == 1:
        hint = "Use nn.BCEWithLogitsLoss() for two classes, or give the model an output for each class."
        raise Refusal(f"{name} needs an output for each class, and the model has one", hint)
    if name in OF_LOGS and logits and not are_log_probabilities(output, target.axis):
        hint = "Use nn.CrossEntropyLoss(), or end the model with log_softmax."
        raise Refusal(f"{name} takes log-probabilities, but the model returns logits", hint)
    if name in ("BCELoss", "binary_cross_entropy") and _is_unbounded(output):
        raise _needs_probabilities()
    takes_logits = takes_indices(loss) or name in (*OF_LOGS, "BCEWithLogitsLoss", "binary_cross_entropy_with_logits")
    if takes_logits and target.form != "values" and not logits:
        wanted = "log-probabilities" if name in OF_LOGS else "logits"
        return [f"Warning: {name} takes {wanted}, but the model returns probabilities, so it will learn poorly"]
    return []

"""The losses that `training.loss` names. Each suits the model's outputs, be they logits or probabilities."""

import math
import re
from typing import Any, Callable, Dict, Optional

import torch
from torch.nn import functional

from meadow.trainer.errors import Refusal
from meadow.trainer.measures import EPSILON
from meadow.trainer.metric_sums import plain_name
from meadow.trainer.pytorch.targets import Target

TINY = 1e-30  # keeps a logarithm finite. Keras's 1e-7 would stop the gradient of an answer that is very wrong

Elementwise = Callable[[Any, Any], Any]  # of the outputs and the targets, which have one shape


def _log_cosh(said: Any, true: Any) -> Any:
    return said - true + functional.softplus(2 * (true - said)) - math.log(2)


def _dice(said: Any, true: Any) -> Any:
    return (1 - 2 * (said * true).sum() / (said.sum() + true.sum() + EPSILON)).expand(len(true))


OF_OUTPUTS: Dict[str, Elementwise] = {
    "mse": lambda said, true: functional.mse_loss(said, true, reduction="none"),
    "mae": lambda said, true: functional.l1_loss(said, true, reduction="none"),
    "huber": lambda said, true: functional.smooth_l1_loss(said, true, reduction="none"),
    "logcosh": _log_cosh,
    "mape": lambda said, true: 100 * (said - true).abs() / true.abs().clamp(min=EPSILON),
    "msle": lambda said, true: (said.clamp(min=EPSILON).log1p() - true.clamp(min=EPSILON).log1p()) ** 2,
    "poisson": lambda said, true: said - true * (said + EPSILON).log(),
    "poissonnll": lambda said, true: said.exp() - true * said,
    "cosinesimilarity": lambda said, true: -functional.cosine_similarity(said, true, -1),
}
OF_MARGINS: Dict[str, Callable[[Any], Any]] = {  # of the output times its label's sign
    "hinge": lambda margin: (1 - margin).clamp(min=0),
    "squaredhinge": lambda margin: (1 - margin).clamp(min=0) ** 2,
}
OF_CHANCES = ("crossentropy", "binarycrossentropy", "binaryfocalcrossentropy", "kldivergence", "dice")
SYNONYMS = {
    **dict.fromkeys(["ce", "nll", "categoricalcrossentropy", "sparsecategoricalcrossentropy"], "crossentropy"),
    **dict.fromkeys(["bce", "bcewithlogits", "binarycrossentropywithlogits"], "binarycrossentropy"),
    **dict.fromkeys(["kld", "kldiv"], "kldivergence"),
    "multilabelsoftmargin": "binarycrossentropy",
    "l1": "mae",
    "smoothl1": "huber",
    "logcosherror": "logcosh",
}


def loss_name(name: str) -> Optional[str]:
    """Return the spelling used here for Keras's name or PyTorch's, such as nn.L1Loss, or None if there is none."""
    plain = plain_name(re.sub(r"^(torch\.)?(nn\.)?(functional\.|f\.)?|_?loss$", "", name.lower()))
    plain = SYNONYMS.get(plain, plain)
    return plain if plain in (*OF_OUTPUTS, *OF_MARGINS, *OF_CHANCES) else None


def known_loss(name: str) -> str:
    plain = loss_name(name)
    if plain is None:
        hint = "Use a name such as cross_entropy, binary_crossentropy, mse, mae or huber, or define build_loss."
        raise Refusal(f"training.loss: there is no loss called {name!r}", hint)
    return plain


class NamedLoss:
    is_sum = False

    def __init__(self, name: Optional[str], target: Target) -> None:
        """`name` is from `known_loss`, or None for the loss that suits the target. `self.target` suits the loss."""
        is_choice = target.form in ("index", "one_hot")
        if name is None:
            name = "crossentropy" if is_choice else "binarycrossentropy" if target.form == "binary" else "mse"
        elif name in ("crossentropy", "kldivergence") and target.form == "binary" and target.units == 1:
            name = "binarycrossentropy"  # a softmax of one unit is always 1
        elif name in ("crossentropy", "kldivergence") and target.form == "binary":
            target = target._replace(form="one_hot")
        elif name in OF_OUTPUTS:
            target = target.fitted_to_numbers()
        self.name, self.target = name, target
        self._of_indices = name == "crossentropy" and target.form == "index"
        self._is_plain = self._of_indices and not target.places and target.ignored < 0
        self.is_separable = name != "dice" and (self._is_plain or not self._of_indices)

    def __call__(self, output: Any, y: Any, training: bool) -> Any:
        """Return the batch's mean."""
        if self._is_plain and y.dim() == 1 and self.target.are_logits(training):
            return functional.cross_entropy(output.float(), y)
        values, share = self._values(output.float(), y, training), self.share(y)
        if share is None:
            return values.mean()
        return values.reshape(len(values), -1).mean(1).sum() / share.clamp(min=TINY)

    def each(self, output: Any, y: Any, training: bool) -> Any:
        """Return each example's loss."""
        return self._values(output.float(), y, training).reshape(len(y), -1).mean(1)

    def share(self, y: Any) -> Any:
        """Return how many examples the batch's labelled places amount to, or None if every example counts as one."""
        if self._of_indices and not self._is_plain:
            return labelled_share(self.target, y)
        return None

    def _values(self, output: Any, y: Any, training: bool) -> Any:
        target, name, logits = self.target, self.name, self.target.are_logits(training)
        if name == "crossentropy" and target.form == "index" and not target.is_rows(y):
            logs = self._logs(output, logits).movedim(target.axis, 1)
            return functional.nll_loss(logs, target.indices(y), ignore_index=target.ignored, reduction="none")
        true = target.like_output(y)
        if name in OF_OUTPUTS:
            return OF_OUTPUTS[name](output, true)
        if name in OF_MARGINS:
            return OF_MARGINS[name](output * (true if target.form == "values" else 2 * true - 1))
        if name in ("crossentropy", "kldivergence"):
            entropy = torch.xlogy(true, true) if name == "kldivergence" else 0
            return (entropy - true * self._logs(output, logits)).sum(target.axis)
        if name == "dice":
            is_choice = target.form in ("index", "one_hot")
            return _dice(
                self._logs(output, logits).exp() if is_choice else output.sigmoid() if logits else output, true
            )
        if logits:
            values = functional.binary_cross_entropy_with_logits(output, true, reduction="none")
        else:  # PyTorch's own raises an error on NaN, which would hide that the model has diverged
            values = -true * output.clamp(min=TINY).log() - (1 - true) * (1 - output).clamp(min=TINY).log()
        return values * (1 - (-values).exp()) ** 2 if name == "binaryfocalcrossentropy" else values

    def _logs(self, output: Any, logits: bool) -> Any:
        return (output if logits else output.clamp(min=TINY).log()).log_softmax(self.target.axis)


def labelled_share(target: Target, y: Any, weights: Any = None) -> Any:
    """Return what a cross-entropy's mean divides by, in examples: the labelled places, each with its class's weight."""
    if target.is_rows(y):
        return None
    indices = target.indices(y).reshape(len(y), -1)
    counts = (indices != target.ignored).float()
    if weights is not None:
        counts = counts * weights[indices.clamp(0, len(weights) - 1)]
    return counts.mean(1).sum()


def named_loss(name: Optional[str], target: Target, ends_in_chances: bool) -> NamedLoss:
    """Return the loss, or raise Refusal if the data's labels lie outside the model's outputs."""
    if target.form == "values" and name in OF_CHANCES:  # soft targets, from 0 to 1
        if name in ("crossentropy", "kldivergence") and target.units == 1:
            hint = "Remove it. Or, if the targets are labels, set training.target to 'classes'."
            raise Refusal("training.loss: a cross-entropy needs classes, and the target is a quantity", hint)
        target = target._replace(logits=not ends_in_chances, logits_in_training=not ends_in_chances)
    loss = NamedLoss(name, target)
    values = [] if target.schema["classes"] or target.form != "index" else target.schema.get("target_values") or []
    if values != [0, 255] and any(not 0 <= value < target.units for value in values if value != target.ignored):
        raise Refusal(
            f"the model has {target.units} outputs at each place, but the labels run from {values[0]} to {values[-1]}",
            "Give it an output for each label, from 0. To leave a label out, "
            "define build_loss and return nn.CrossEntropyLoss(ignore_index=...).",
        )
    return loss

"""Chooses the loss to train on: that of `build_loss`, else `training.loss`, else what suits each target."""

from typing import Any, Callable, List, Optional, Tuple

from meadow.trainer.errors import Refusal
from meadow.trainer.loss_names import suits, unit_weight, unsuited
from meadow.trainer.pytorch.losses import NamedLoss, known_loss, named_loss
from meadow.trainer.pytorch.own_loss import OwnLoss
from meadow.trainer.pytorch.reading import Reading, mean_of, naming
from meadow.trainer.pytorch.trial import follows_squashing


class Criterion:
    """The loss of all the module's outputs. `parts` has each target's, and `targets` how the loss reads them."""

    def __init__(self, reading: Reading, own: Any, named: Optional[str], notes: List[str]) -> None:
        """`own` is the result of build_loss, or None."""
        self._reading, self.whole = reading, None
        self._is_lone = len(reading.targets) == 1
        self.weights = [1.0] * len(reading.targets)
        self.parts: List[Any]
        if own is None:
            self.parts = self._named(named)
            self.targets = [part.target for part in self.parts]
            if not self._is_lone or self.targets[0].schema.get("horizon"):  # tiny readings would give tiny gradients
                self.weights = [unit_weight(part.name, part.target.schema) for part in self.parts]
            if reading.has_columns:
                self.weights = [weight / len(self.parts) for weight in self.weights]
        elif isinstance(own, dict) or _is_for_one_output(own, reading):
            self.parts = self._one_each(own, notes)
            self.targets = [part.targets[0] for part in self.parts]
        else:
            self.whole = OwnLoss(own, reading.outputs, reading.fitter(reading.targets), notes)
            self.targets = self.whole.targets
            if reading.has_columns:
                (whole,) = self.targets
                self.targets = [whole._replace(schema=each.schema, shape=(1,)) for each in reading.targets]
            self.parts = [self.whole] if self._is_lone else [NamedLoss(None, each) for each in self.targets]
        losses = [self.whole] if self.whole else self.parts
        self.is_sum = all(each.is_sum for each in losses)
        # Whether the loss is known to be a plain mean or sum of each example's own.
        self.is_separable = all(each.is_separable for each in losses)
        self._only = losses[0] if len(losses) == 1 else None
        self.name = " + ".join(getattr(each, "name", "build_loss's") for each in losses)

    def __call__(self, outputs: Any, targets: Any, training: bool) -> Any:
        if self.whole:
            return self.whole(outputs, targets, training)
        by_target = zip(self.parts, self.weights, self._reading.by_target(outputs), self._reading.by_target(targets))
        total = None
        for loss, weight, output, y in by_target:
            value = loss(output, y, training)
            value = value if weight == 1 else value * weight
            total = value if total is None else total + value
        return total

    def mean(self, loss: Any, targets: Any, count: int) -> Tuple[Any, Any]:
        """Return a batch's `loss` as a mean over examples, and the number of examples that it stands for."""
        if self._only and self._is_lone:
            return mean_of(self._only, loss, targets, count)
        return loss / count if self.is_sum else loss, count

    def for_each_example(self) -> Optional[Callable[[Any, Any, bool], Any]]:
        """Return a function that gives each example's loss for the only target, or None if the loss cannot."""
        if self.whole:
            return self.whole.for_each_example()
        (loss,) = self.parts
        each = loss.for_each_example() if isinstance(loss, OwnLoss) else loss.each
        if each is None:
            return None
        return lambda outputs, y, training: each(self._reading.by_target(outputs)[0], y, training)

    def _named(self, named: Optional[str]) -> List[NamedLoss]:
        name, targets = named and known_loss(named), self._reading.targets
        is_used = [bool(name) and (self._is_lone or suits(name, each.schema, each.units)) for each in targets]
        if named and not any(is_used):
            raise unsuited("loss", named, [each.schema for each in targets], "build_loss")
        losses = []
        for target, output, uses in zip(targets, self._reading.found, is_used):
            with naming(target.schema):
                ends_in_chances = follows_squashing(output.own, keeping_range=True)
                loss = named_loss(name if uses else None, target, ends_in_chances)
                output.check(loss.target)
            losses.append(loss)
        return losses

    def _one_each(self, own: Any, notes: List[str]) -> List[OwnLoss]:
        reading = self._reading
        names = [each.schema.get("name", "") for each in reading.targets]
        if not isinstance(own, dict):
            own = dict.fromkeys(names, own)
        elif set(own) != set(names):
            listed = "the data has one target" if self._is_lone else f"the targets are {', '.join(names)}"
            hint = "Return one loss." if self._is_lone else "Return a loss for each target, by its name."
            raise Refusal(f"build_loss returned losses for {', '.join(map(str, own))}, but {listed}", hint)
        losses = []
        for at, (name, output) in enumerate(zip(names, reading.found)):
            with naming(reading.targets[at].schema):
                losses.append(OwnLoss(own[name], output.own, reading.fitter(reading.targets, at), notes))
        return losses


def _is_for_one_output(loss: Any, reading: Reading) -> bool:
    """Whether this is one of PyTorch's own losses, which takes one tensor, and so applies to each target's output."""
    is_standard = getattr(loss, "__module__", "") in ("torch.nn.modules.loss", "torch.nn.functional")
    return is_standard and not reading.has_columns

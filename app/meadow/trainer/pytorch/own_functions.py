"""Finds the form of targets that a function of the user's takes: indices or one-hot, a row or a column.

PyTorch broadcasts (N, 1) against (N,) to (N, N), and a model would then train on nonsense without an error.
"""

import itertools
from typing import Any, Callable, Dict, List, Optional, Sequence

import torch

from meadow.trainer.batches import Arrangement
from meadow.trainer.errors import Refusal
from meadow.trainer.pytorch.broadcasting import broadcasts
from meadow.trainer.pytorch.layout import map_tensors
from meadow.trainer.pytorch.targets import Form, Target

MOST_TRIALS = 200


class TargetForms:
    """Converts a batch's targets, which have an `arrangement`, to a form for each target."""

    def __init__(self, targets: Sequence[Target], arrangement: Arrangement, forms: Sequence[Form]) -> None:
        self._targets, self._arrangement, self._forms = targets, arrangement, forms

    def __call__(self, targets: Any) -> Any:
        given = zip(self._targets, self._arrangement.unpack(targets), self._forms)
        return self._arrangement.pack([target.in_form(y, form) for target, y, form in given])


class Fitter:
    def __init__(self, targets: Sequence[Target], arrangement: Arrangement, count: int, device: Any) -> None:
        """Make up `count` examples of the `targets`, which have one tensor each."""
        self.targets, self.arrangement, self.count, self.device = targets, arrangement, count, device
        self.y = arrangement.pack([target.made_up(count, device) for target in targets])
        self._forms = [target.forms(stored_form(target)) for target in targets]

    def likeliest(self) -> TargetForms:
        return TargetForms(self.targets, self.arrangement, [forms[0] for forms in self._forms])

    def fit(self, call: Callable[[Any], Any], what: str) -> TargetForms:
        """Return the first form with which `call(targets)` works and pairs each target with its own output.

        If there is none, raise Refusal, or else the error that the likeliest form gave.
        """
        errors: List[Exception] = []
        doubtful, crossed = [], False
        for forms in itertools.islice(self._combinations(), MOST_TRIALS):
            convert = TargetForms(self.targets, self.arrangement, forms)
            try:
                found = broadcasts(call, convert(self.y), self.count)
            except Exception as error:  # the user's code may raise anything
                errors.append(error)
                continue
            if not found:
                return convert
            crossed = True
            doubtful += [convert] if found == {"targets"} else []  # as a loss on pairs of examples does on purpose
        if doubtful:
            return doubtful[0]
        if crossed:
            raise Refusal(
                f"{what} broadcasts shapes such as (N, 1) against (N,), so every output meets every example's target",
                "Give both one shape first, as with `targets.view_as(outputs)`.",
            )
        raise errors[0]

    def _combinations(self) -> Any:
        """Yield a form for each target. Those that change fewer targets from their likeliest form come first."""
        yield from zip(*(forms[:2] for forms in self._forms))  # often every target is treated alike
        places = range(len(self._forms))
        for changed in (each for size in places for each in itertools.combinations(places, size + 1)):
            choices = [forms[1:] if at in changed else forms[:1] for at, forms in enumerate(self._forms)]
            yield from itertools.product(*choices)


class OwnFunction:
    """A loss or metric of the user's, which is given the targets in the form that it takes."""

    def __init__(self, function: Callable[[Any, Any], Any], outputs: Any, fitter: Fitter, what: str) -> None:
        self._function, self._device = function, None
        if isinstance(function, torch.nn.Module):
            function.to(fitter.device)
        try:
            self._convert = fitter.fit(lambda y: self._call(map_tensors(torch.clone, outputs), y), what)
        except RuntimeError:
            if fitter.device.type == "cpu":
                raise
            self._device = "cpu"  # the function holds tensors that cannot be moved, such as class weights
            self._convert = fitter.fit(lambda y: self._call(map_tensors(torch.clone, outputs), y), what)

    def __call__(self, outputs: Any, targets: Any) -> Any:
        return self._call(outputs, self._convert(targets))

    def _call(self, outputs: Any, targets: Any) -> Any:
        if self._device:
            outputs, targets = map_tensors(lambda each: each.to(self._device), (outputs, targets))
        return self._function(outputs, targets)


def stored_form(target: Target) -> Optional[Form]:
    """Return the form in which the user's Dataset gave the target, if it came from one."""
    stored: Optional[Dict[str, Any]] = target.schema.get("stored_form")
    if not stored or stored["dtype"] == "str":
        return None
    is_one_hot = target.form == "one_hot" or (target.form == "index" and target.schema["one_hot"])
    shape = target.shape if is_one_hot else tuple(stored["shape"])
    return Form(shape, torch.float32 if stored["dtype"] == "float64" else getattr(torch, stored["dtype"]), is_one_hot)

"""How one target is read against the module's output for it, and the forms in which a function may take it."""

from typing import Any, Dict, List, NamedTuple, Optional, Tuple

import numpy as np
import torch

from meadow.trainer.batches import is_yes_or_no
from meadow.trainer.errors import Refusal
from meadow.trainer.metric_sums import Scored
from meadow.trainer.pytorch.trial import follows_squashing, last_operation

Shape = Tuple[int, ...]


class Form(NamedTuple):
    """A form of a batch's targets."""

    shape: Shape  # of one example
    dtype: Any
    one_hot: bool = False


class Target(NamedTuple):
    schema: Dict[str, Any]  # as if it were the only target
    shape: Shape  # of the module's own output, without the batch axis
    form: str  # index, one_hot, binary, class (an output fitted to the class's number) or values
    axis: int = -1  # of the classes or channels in the module's own output
    logits: bool = True  # or else probabilities. Log-probabilities are logits too, since their softmax is their exp
    logits_in_training: bool = True  # some modules apply their softmax only outside training
    ignored: int = -100  # the index that stands for no label

    @property
    def units(self) -> int:
        is_plain_mask = len(self.shape) == 2 and self.form not in ("index", "one_hot")
        return 1 if is_plain_mask or not self.shape else (0, *self.shape)[self.axis]

    @property
    def places(self) -> Shape:
        """The shape of an example's class indices: () for one class, and otherwise its pixels or steps."""
        return self.shape[:-1] if self.axis == -1 else self.shape[1:]

    @property
    def usual_metric(self) -> str:
        return "mae" if self.form == "values" or (self.form == "class" and "name" not in self.schema) else "accuracy"

    def are_logits(self, training: bool) -> bool:
        return self.logits_in_training if training else self.logits

    def fitted_to_numbers(self) -> "Target":
        """Return the target under a loss such as mse, which fits an output to the label's number, and to no logit."""
        if self.form == "binary" and self.logits:
            form = "class" if self.schema["classes"] else "values"
            return self._replace(form=form, logits=False, logits_in_training=False)
        return self

    def is_rows(self, y: Any) -> bool:
        """Whether `y` has a value for each class, as one-hot rows have, and the soft targets of mixup."""
        return bool(y.shape[1:] == self.shape and y.is_floating_point())

    def indices(self, y: Any) -> Any:
        return y.argmax(self.axis) if self.is_rows(y) else y.reshape(len(y), *self.places).long()

    def like_output(self, y: Any) -> Any:
        """Return the targets as floats of the output's shape. Class indices become one-hot."""
        if self.form == "index" and not self.is_rows(y):
            classes = torch.arange(self.units, device=y.device)
            y = (self.indices(y).unsqueeze(-1) == classes).movedim(-1, self.axis)
        return y.reshape((len(y), *self.shape)).float()

    def in_form(self, y: Any, form: Form) -> Any:
        if self.form == "index" and self.is_rows(y) and not self.schema["one_hot"]:
            return y  # soft targets from `augment`
        if self.form in ("index", "one_hot"):
            y = self.like_output(y) if form.one_hot else self.indices(y)
        return y.reshape((len(y), *form.shape)).to(form.dtype)

    def forms(self, stored: Optional[Form] = None) -> List[Form]:
        """Return the forms that a function of the user's may want, with the likeliest first."""
        if self.form in ("index", "one_hot"):
            forms = [Form(self.places, torch.int64), Form(self.shape, torch.float32, True)]
            forms = forms[::-1] if self.schema["one_hot"] or self.form == "one_hot" else forms
            forms += [Form((1, *self.places), torch.int64), Form(self.shape, torch.int64, True)]
        else:
            squeezed = tuple(size for size in self.shape if size != 1)
            shapes = [self.shape, squeezed, (1, *squeezed), (*squeezed, 1), (int(np.prod(self.shape)),)]
            forms = [Form(each, kind) for kind in (torch.float32, torch.int64) for each in shapes]
        forms = [stored, *forms] if stored else forms
        return sorted(set(forms), key=forms.index)

    def made_up(self, count: int, device: Any) -> Any:
        """Return targets for a trial, which differ from one example to the next."""
        if self.form in ("index", "one_hot"):
            indices = torch.arange(count * int(np.prod(self.places)), device=device).reshape(count, *self.places)
            indices = indices % (len(self.schema["classes"]) or self.units)
            return indices if self.form == "index" else self._replace(form="index").like_output(indices)
        steps = torch.arange(count * int(np.prod(self.shape)), device=device).reshape((count, *self.shape))
        is_whole = self.form != "values" or self.schema.get("target_values")
        return (steps % 2).float() if is_whole else (steps % 7 + 1) / 8.0

    def scored(self, output: Any, y: Any, training: bool) -> Scored:
        """Return a batch as the named metrics take it. Places with no label are left out."""
        classes, logits = len(self.schema["classes"]), self.are_logits(training)
        if self.form not in ("index", "one_hot"):
            true = self._rows(self.like_output(y))
            return Scored(self._rows(output), true, self.form, logits, classes)
        true = self.indices(y).reshape(-1).cpu().numpy()
        kept = (true >= 0) & (true < self.units) & (true != self.ignored)
        return Scored(self._rows(output)[kept], true[kept], "index", logits, classes)

    def _rows(self, values: Any) -> Any:
        return values.movedim(self.axis, -1).reshape(-1, self.units).cpu().double().numpy()


def read_target(schema: Dict[str, Any], output: Any, in_training: Any, axis: int) -> Target:
    """Return the target as its data and its trial outputs suggest. A loss may then change its form.

    `axis` is where the module's layout has its channels.
    """
    shape, stored = tuple(output.shape[1:]), [size for size in schema["output_shape"] if size != 1]
    target = Target(schema, shape, "values", axis if len(shape) > 1 else -1, False, False)
    if schema["classes"]:
        target = target._replace(form="index" if np.prod(shape) > 1 else "binary")
    elif np.prod(shape) > np.prod(stored) and _has_labels(schema):
        fitting = [at for at in (target.axis, -1, 1) if _without_ones(target._replace(axis=at).places) == stored]
        if not (fitting or np.prod(target.places) == np.prod(stored)):
            return target
        target = target._replace(form="index", axis=fitting[0] if fitting else target.axis)
    elif is_yes_or_no(schema):
        is_choice = is_normalised(output, target.axis) and last_operation(output) != "Sigmoid"
        target = target._replace(form="one_hot" if is_choice else "binary")
    else:
        return target
    return target._replace(logits=_are_logits(output, target), logits_in_training=_are_logits(in_training, target))


def are_log_probabilities(output: Any, axis: int) -> bool:
    is_log_softmax = last_operation(output) == "LogSoftmax" and not output.isfinite().all()
    return is_log_softmax or _sums_to_one(output.detach().exp(), axis)


def is_scrambled(shape: Shape, wanted: Shape) -> bool:
    """Whether two shapes of one size have their axes in different orders, so that a reshape would mix up places."""
    ours, theirs = _without_ones(shape), _without_ones(wanted)
    return len(ours) == len(theirs) > 1 and ours != theirs


def _has_labels(schema: Dict[str, Any]) -> bool:
    stored = schema.get("stored_form") or {"dtype": ""}
    return bool(schema.get("target_values") or schema.get("has_indices") or "int" in stored["dtype"])


def _without_ones(shape: Shape) -> List[int]:
    return [size for size in shape if size != 1]


def _sums_to_one(output: Any, axis: int) -> bool:
    if output.dim() < 2 or output.shape[axis] < 2:
        return False
    tolerance = 1e-4 if output.element_size() > 2 else 2e-2
    return bool(output.min() >= 0 and (output.detach().float().sum(axis) - 1).abs().max() < tolerance)


def is_normalised(output: Any, axis: int) -> bool:
    return _sums_to_one(output, axis) or are_log_probabilities(output, axis)


def _are_logits(output: Any, target: Target) -> bool:
    """Whether the output is no probability. Raise Refusal if its last operation makes it useless."""
    last = last_operation(output)
    if last == "LogSigmoid":
        raise Refusal("the model ends in a log-sigmoid", "Remove it, so that the model returns logits.")
    if last in ("Softmax", "LogSoftmax") and not is_normalised(output, target.axis) and output.isfinite().all():
        is_one_column = last == "Softmax" and target.units == 1 and not (output == 1).all()
        if not is_one_column:
            raise Refusal(
                "the model's softmax does not run over the classes of an output of several units",
                f"Remove it, so that the model returns logits. Or give it dim={target.axis} and a unit for each class.",
            )
    return not (follows_squashing(output, keeping_range=True) or _sums_to_one(output, target.axis))


def check_output(target: Target) -> None:
    """Raise Refusal if the output's shape does not fit the target."""
    schema, shape, units = target.schema, target.shape, int(np.prod(target.shape))
    classes = len(schema["classes"])
    if classes and len(shape) > 1:
        raise Refusal(
            f"the model's output has the shape {shape}, but each example has one class",
            "Return a row of scores for each example: flatten the output, or take its last step.",
        )
    if classes and (units < classes if target.form == "index" else target.form == "binary" and classes > 2):
        raise Refusal(
            f"the model has {units} output(s), but the data has {classes} classes",
            f'End it with nn.Linear(..., {classes}), or in build_model(schema) with len(schema["classes"]) outputs. '
            "If the targets are quantities, set training.target to 'values'.",
        )
    if not classes and target.form != "index" and units != np.prod(schema["output_shape"]):
        raise Refusal(
            f"the model's output has the shape {shape}, but a target has {tuple(schema['output_shape'])}",
            "Change the last layer to match. If the targets are labels, set training.target to 'classes'.",
        )

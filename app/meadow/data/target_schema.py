"""Decides, for the whole fleet, what a target is: classes, labels or a quantity. The rules serve one or several."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from pydantic import BaseModel, Field

from meadow.data import limits
from meadow.data.columns import pooled
from meadow.data.labels import AUTO_CLASS_LIMIT, opposite, truth_of
from meadow.data.readers.folders import natural
from meadow.data.target_description import DescribedTarget
from meadow.data.targets import Guess, guess_target
from meadow.errors import InputError
from meadow.text import printable
from meadow.trainer.batches import WHITE_MASK, is_yes_or_no


class PlaceChoice(BaseModel):
    """How a PyTorch model chooses a class at each pixel or step."""

    classes: int
    ignored: int  # the label that its loss leaves out


class TargetSchema(BaseModel):
    classes: list[int] | list[str]  # by output index; empty where the targets are quantities
    one_hot: bool
    output_shape: list[int]
    target_mean: float | None = None  # of a table's quantity
    target_deviation: float | None = None
    target_values: list[int] = []  # the values that occur, if each target is several small whole numbers
    outputs: str | None = None  # a classifier's: probabilities, logits, or a `class` as one number to be rounded
    place_choice: Annotated[PlaceChoice | None, Field(exclude_if=lambda choice: choice is None)] = None

    def target_misfit(self, data: DescribedTarget) -> str | None:
        """Return why a device's target does not fit this one, or None if it does."""
        if not self.classes:
            if data.label_kind == "text" or data.target_shape != self.output_shape:
                return f"its targets are {target_form(data)}, but the run's have the shape {tuple(self.output_shape)}"
            if self.target_values == [0, 1] and max(data.target_values, default=0) > 1:
                return f"its targets go up to {max(data.target_values)}, but the run's are 0 or 1"
        elif data.labels is None:
            return f"its targets are {target_form(data)}, but the run's are classes"
        elif unknown := {label for label, _ in data.labels} - set(self.classes):
            return f"it has labels that the run has not: {', '.join(sorted(map(repr, unknown))[:5])}"
        return None


class Target(TargetSchema):
    """One of several named targets. Its other fields mean what the schema's do for a lone target."""

    name: str


@dataclass(frozen=True)
class FleetTarget:
    """One target, as all devices describe it."""

    described: Sequence[DescribedTarget]
    examples: Sequence[int]  # each device's training examples
    setting: str  # training.target
    name: str | None = None  # of a table's label column, or of one of several targets
    is_perceptual: bool = False  # the inputs are images, texts or sound
    loss: str | None = None
    dtype: str | None = None  # if a PyTorch Dataset gave the target

    def guess(self) -> Guess:
        """Guess whether whole numbers are a quantity."""
        is_stated = self.setting != "auto" or "crossentropy" in (self.loss or "").lower()
        is_stated |= not self._counts().total()  # privacy.classes declares them, and so no device counts them
        if is_stated or any(each.labels is None or each.label_kind != "whole" for each in self.described):
            return Guess(False)
        if self.dtype:  # in PyTorch, class indices are integers, and a yes or no is a float
            return Guess(self.dtype == "float32" and not self._counts().keys() <= {0, 1})
        return guess_target(list(self._counts().items()), self.name, self.is_perceptual)

    def doubt(self, among_several: str | None) -> str | None:
        """Return the guess's warning, if any. It names the target if that is one of several."""
        doubt = self.guess().doubt
        if not doubt or not among_several:
            return doubt
        return printable(f"{doubt.replace('Warning: ', f'Warning: for {among_several!r}, ')}, which applies to all")

    def merged(self, scales: bool, earlier: TargetSchema | None = None, allows_one: bool = False) -> TargetSchema:
        """Return the target's schema. An `earlier` one decides whether it is classes, and allows a single class."""
        first = self.described[0]
        if self.setting == "labels":
            return self._yes_or_no(earlier)
        is_quantity = (not earlier.classes if earlier else self.guess().is_quantity) and self.setting != "classes"
        classes = [] if is_quantity and first.label_kind != "text" else self._classes(allows_one or bool(earlier))
        if classes:
            return TargetSchema(classes=classes, one_hot=first.label_kind == "one_hot", output_shape=[len(classes)])
        merged = TargetSchema(classes=[], one_hot=False, output_shape=first.target_shape, target_values=self._values())
        if scales:
            pairs = zip(self.examples, (each.target_spread for each in self.described), strict=True)
            merged.target_mean, merged.target_deviation = pooled([(n, spread) for n, spread in pairs if spread])
        return merged

    def _counts(self) -> Counter[int | str]:
        counts = Counter[int | str]()
        for each in self.described:
            counts.update(dict(each.labels or ()))
        return counts

    def _values(self) -> list[int]:
        if not all(each.target_values for each in self.described):
            return []
        values = sorted({value for each in self.described for value in each.target_values})
        return [] if self.dtype and values == WHITE_MASK else values  # a Dataset's mask is not scaled

    def _classes(self, allows_one: bool) -> list[int] | list[str]:
        text, labels = self.described[0].label_kind == "text", self._counts()
        if any(each.labels is None for each in self.described) or len(labels) > limits.CLASSES:
            if (self.setting == "classes" and not self._values()) or text:
                raise InputError(
                    f"the targets cannot be read as {'quantities' if self.setting == 'values' else 'classes'}",
                    f"Classes are up to {limits.CLASSES:,} different whole numbers or names, and quantities are "
                    "numbers. Check the data and training.target.",
                )
            return []
        if len(labels) < 2 - allows_one:
            problem = f"every example has the label {next(iter(labels), None)!r}"
            raise InputError(problem, "Add examples of another class.")
        if text:
            names = sorted(map(str, labels))
            return sorted(names, key=natural) if all(map(str.isdecimal, names)) else names
        numbers = sorted(map(int, labels))
        if numbers[0] >= 0 and numbers[-1] < (limits.CLASSES if self.dtype else AUTO_CLASS_LIMIT):
            return list(range(numbers[-1] + 1))  # so that output 7 means label 7, even if nobody has a 6
        if self.dtype:
            hint = "Number the classes from 0 in the Dataset, or set training.target to values."
            raise InputError(f"the Dataset's labels are not class indices from 0 to {limits.CLASSES - 1:,}", hint)
        return numbers

    def _yes_or_no(self, earlier: TargetSchema | None) -> TargetSchema:
        """Return two classes with yes as the second, or for an array of labels the values 0 and 1."""
        values, labels = self._values(), sorted(self._counts())
        if values and (values[-1] <= 1 or values == WHITE_MASK):
            if earlier and not is_yes_or_no(dict(earlier)):
                hint = "Use the earlier run's training.target, or train a new model, without --from."
                raise InputError("training.target is labels, but the earlier model predicts something else", hint)
            shape = self.described[0].target_shape
            return TargetSchema(classes=[], one_hot=False, output_shape=shape, target_values=[0, max(values[-1], 1)])
        if len(labels) == 1 and earlier and labels[0] in earlier.classes:
            labels = list(earlier.classes)
        elif len(labels) == 1 and truth_of(labels[0]) is not None:
            labels.append(opposite(labels[0]))
        truths = list(map(truth_of, labels))
        is_counted = all(each.labels is not None for each in self.described)
        if not is_counted or len(labels) != 2 or truths in ([True, True], [False, False]):
            found = f"{len(labels):,} different value(s)" if is_counted else "values other than 0 and 1"
            raise InputError(
                f"training.target is labels, but the targets hold {found}",
                "Write each label as 0 and 1, yes and no, or true and false, in the same way everywhere. "
                "For other targets, set training.target to auto.",
            )
        if self.dtype and self.dtype != "str" and labels != [0, 1]:
            raise InputError("training.target is labels, but the Dataset's are not 0 and 1", "Make them 0 and 1.")
        classes = labels[::-1] if truths == [True, False] else labels
        return TargetSchema.model_validate({"classes": classes, "one_hot": False, "output_shape": [2]})


def target_form(data: DescribedTarget) -> str:
    """Describe a target's kind and shape, which must be the same on every device."""
    return "text" if data.label_kind == "text" else f"numbers of shape {tuple(data.target_shape)}"

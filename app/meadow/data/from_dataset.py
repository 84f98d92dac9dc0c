"""What is known of data that came from a PyTorch Dataset, which must reach the model just as the Dataset gave it."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from meadow.data import limits
from meadow.errors import InputError
from meadow.settings import Training
from meadow.text import printable

VARYING = "targets of varying length"
MOST_ARRAYS = 100
NUMBER_ALIKE = (
    "An ImageFolder numbers only the folders that it finds. Number the classes alike everywhere: "
    "override its find_classes, or give it a target_transform."
)
KEEP_AS_A_LIST = (
    "If their length varies, say so on every device: return a DataLoader with collate_fn=lambda b: tuple(zip(*b))."
)

ClassNames = list[tuple[int, str]]


class Form(BaseModel):
    """One example's input or target."""

    name: str = ""  # where there are several
    dtype: Literal["bool", "uint8", "int8", "int16", "int32", "int64", "float32", "str"]
    shape: Annotated[list[Annotated[int, Field(ge=0)]], Field(max_length=32)]

    def __str__(self) -> str:
        return f"{self.dtype} {tuple(self.shape)}" + (f" named {self.name!r}" if self.name else "")


class FromDataset(BaseModel):
    inputs: Annotated[list[Form], Field(max_length=MOST_ARRAYS)]
    targets: Annotated[list[Form], Field(max_length=MOST_ARRAYS)]  # empty for anomalies, and where they vary
    varying_targets: bool = False  # each is stored as a row of bytes, and nothing more is said of them
    class_names: Annotated[ClassNames, Field(max_length=2 * limits.CLASSES)] = []  # what the Dataset calls an index

    def inputs_text(self) -> str:
        return printable("a Dataset's " + " and ".join(map(str, self.inputs)))

    def targets_text(self) -> str:
        return VARYING if self.varying_targets else printable(" and ".join(sorted(map(str, self.targets))))

    def target_type(self, name: str | None) -> str | None:
        return next((each.dtype for each in self.targets if each.name == (name or "")), None)


# Left out of the JSON where it is None, so that other data's files and messages stay as they were.
IfFromDataset = Annotated[FromDataset | None, Field(exclude_if=lambda value: value is None)]


def varies(form: FromDataset | None) -> bool:
    return bool(form and form.varying_targets)


def merged(forms: Mapping[str, FromDataset | None]) -> FromDataset | None:
    """Return the first form with everyone's class names. Raise InputError if two number their classes differently."""
    known = {place: form for place, form in forms.items() if form}
    if problem := class_conflict((f"on {place}", form.class_names) for place, form in known.items()):
        raise InputError(problem, NUMBER_ALIKE)
    names = sorted({pair for form in known.values() for pair in form.class_names})
    return next((form.model_copy(update={"class_names": names}) for form in known.values()), None)


def class_conflict(places: Iterable[tuple[str, ClassNames]]) -> str | None:
    """Return how two places disagree on what a class index means, or None.

    One place may give several names the same index, as when it merges classes.
    """
    names: dict[int, tuple[str, set[str]]] = {}
    indices: dict[str, tuple[str, int]] = {}
    for place, pairs in places:
        own: dict[int, set[str]] = {}
        for index, name in pairs:
            own.setdefault(index, set()).add(name)
            if (first := indices.setdefault(name, (place, index)))[1] != index:
                earlier = f"{first[1]} and also" if first[0] == place else f"{first[1]} {first[0]}, but"
                return printable(f"the class {name!r} has the index {earlier} {index} {place}")
        for index, called in own.items():
            there, theirs = names.setdefault(index, (place, called))
            if not theirs & called:
                return printable(f"class {index} is {min(theirs)!r} {there}, but {min(called)!r} {place}")
    return None


def require_suited_to_varying(settings: Training) -> None:
    """Refuse the settings that need to know what a target means."""
    for key, is_set, fix in (
        ("class_weight", settings.class_weight is not None, "Weigh the classes in train_step."),
        ("personalize", settings.personalize, "To tune the model on one device, start a run there with --from."),
        ("loss", settings.loss is not None, "train_step gives the loss."),
        ("metrics", bool(settings.metrics), "Return the figures from train_step or test_step, in a dictionary."),
        ("target", settings.target != "auto", "Only train_step and test_step read these targets."),
    ):
        if is_set:
            raise InputError(f"training.{key} does not apply to {VARYING}", f"Remove it. {fix}")

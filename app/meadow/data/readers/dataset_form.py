"""Reads what the trainer has found out about a PyTorch Dataset, whose examples it has just written."""

import json

from meadow.data import limits
from meadow.data.decoding import Decoding
from meadow.data.from_dataset import MOST_ARRAYS, NUMBER_ALIKE, FromDataset, class_conflict
from meadow.errors import InputError
from meadow.trainer.user_task import FROM_DATASET

PART_NAMES = {"train", "training", "test", "testing", "val", "valid", "validation"}


def read_dataset_form(decoding: Decoding) -> None:
    """Put the Dataset's form in the layout. Do nothing if `load_data` returned arrays."""
    if not (file := decoding.out / FROM_DATASET).exists():
        return
    found = json.loads(file.read_bytes())
    for note in found["notes"]:
        decoding.note(note)
    for key, most in (("inputs", MOST_ARRAYS), ("targets", MOST_ARRAYS), ("class_names", limits.CLASSES)):
        limits.require_at_most(len(found["form"][key]), most, key.replace("_", " "), "the Dataset")
    form = decoding.layout.from_dataset = FromDataset(**found["form"])
    if decoding.reading.target == "anomalies":  # labels only judge the model, and some devices may have none
        form.targets, form.class_names = [], []
    if problem := class_conflict([("in the Datasets that load_data returned", form.class_names)]):
        raise InputError(problem, NUMBER_ALIKE)
    names = {name.casefold() for _, name in form.class_names}
    if names and names <= PART_NAMES:  # as in the shares that `data split` writes
        raise InputError(
            f"the Dataset takes the folders {', '.join(sorted(names))} for its classes",
            'Return a Dataset for each, as in (ImageFolder(f"{path}/train"), ImageFolder(f"{path}/test")).',
        )

"""Goes through the examples of a Dataset, a DataLoader or whole tensors, each once and in a fixed order."""

import copy
from collections.abc import Mapping
from itertools import islice
from typing import Any, Iterable, Iterator, List, Optional, Tuple

import numpy as np
import torch
from torch.utils import data

from meadow.trainer.example_writer import Unfit
from meadow.trainer.pytorch.dataset_items import Note, split_item


class Rows:
    """Whole tensors as a Dataset. Either `x` or `y` may be several, in a dictionary or a tuple."""

    def __init__(self, x: Any, y: Any) -> None:
        self._pair = x, y
        sized = [each for each in [*columns_of(x), *columns_of(y)] if each is not None]
        self.lengths = {len(each) if np.ndim(each[:0] if isinstance(each, list) else each) else -1 for each in sized}

    def __len__(self) -> int:
        return max(self.lengths)

    def __getitem__(self, index: int) -> Any:
        return _row(self._pair, index)


def columns_of(values: Any) -> List[Any]:
    return list(values.values() if isinstance(values, Mapping) else values if isinstance(values, tuple) else [values])


def _row(values: Any, index: int) -> Any:
    if isinstance(values, Mapping):
        return {name: _row(each, index) for name, each in values.items()}
    if isinstance(values, tuple):
        return tuple(_row(each, index) for each in values)
    return None if values is None else getattr(values, "iloc", values)[index]


def is_dataset(value: Any) -> bool:
    """Whether this is a Dataset or a DataLoader, or else an object that a DataLoader would take for a Dataset."""
    if isinstance(value, (data.Dataset, data.DataLoader)):
        return True
    is_other = (
        isinstance(value, (str, bytes, tuple, list, range)) or hasattr(value, "keys") or hasattr(value, "__array__")
    )
    return not is_other and hasattr(value, "__getitem__") and hasattr(value, "__len__")


class Source:
    """One part of the data. Of a DataLoader, the sampler's choice of examples and the `collate_fn` count."""

    def __init__(self, given: Any, note: Note) -> None:
        loader = given if isinstance(given, data.DataLoader) else None
        self.dataset = given if loader is None else loader.dataset
        self.is_iterable = isinstance(self.dataset, data.IterableDataset)
        self.lists_targets = False  # a collate_fn gives the targets as a list, so their length may vary
        self._note = note
        self._indices = None if loader is None or self.is_iterable else _sampled(loader, note)
        collate = None if loader is None or loader.batch_sampler is None else loader.collate_fn
        self._collate = None if collate is data.dataloader.default_collate else collate

    @property
    def length(self) -> Optional[int]:
        """The number of examples, if the Dataset states it."""
        try:
            return len(self.dataset if self._indices is None else self._indices)
        except TypeError:
            return None

    def examples(self, most: Optional[int] = None) -> Iterator[Tuple[Any, Any]]:
        """Yield each example's inputs, and its target or None. `most` spreads so many over the data, if it can."""
        indices = range(self.length or 0) if self._indices is None else self._indices
        if most and most < len(indices):
            indices = [indices[at] for at in np.linspace(0, len(indices) - 1, most).astype(int).tolist()]
        items: Iterable[Any] = islice(self.dataset, most) if self.is_iterable else (self.dataset[at] for at in indices)
        for item in items:
            yield self._collated(item, self._collate) if self._collate else split_item(item, self._note)

    def _collated(self, item: Any, collate: Any) -> Tuple[Any, Any]:
        """Collate the item alone. Collating it twice over shows which axes and lists count the examples."""
        one, two = (collate([copy.deepcopy(item) for _ in range(count)]) for count in (1, 2))
        if _is_list_of_examples(one, two):
            self.lists_targets = True
            return split_item(one[0], self._note)
        (x, y), (x_twice, y_twice) = split_item(one, self._note), split_item(two, self._note)
        self.lists_targets = _is_list_of_examples(y, y_twice)
        return _unbatched(x, x_twice), _unbatched(y, y_twice)


def _sampled(loader: Any, note: Note) -> Optional[List[Any]]:
    """Return the indices that the loader can draw, or None for all. A sampler often selects the training part."""
    batches = loader.batch_sampler
    is_own = batches is not None and type(batches) is not data.BatchSampler
    sampler: Any = None if is_own else loader.sampler if batches is None else batches.sampler
    if type(sampler) is data.RandomSampler:
        return None if sampler.data_source is loader.dataset else list(range(len(sampler.data_source)))
    if isinstance(sampler, data.WeightedRandomSampler):
        note("Warning: the DataLoader's sampler weighs the examples, and Meadow does not. Set training.class_weight")
        return np.flatnonzero(sampler.weights.numpy()).tolist()
    drawn = (index for batch in batches for index in batch) if is_own else sampler
    return sorted({index.item() if hasattr(index, "item") else index for index in drawn or ()})


def _is_list_of_examples(one: Any, two: Any) -> bool:
    return isinstance(one, (list, tuple)) and (len(one), len(two)) == (1, 2)


def _unbatched(one: Any, two: Any) -> Any:
    if one is None or _is_list_of_examples(one, two):
        return one and one[0]
    if isinstance(one, Mapping):
        return {name: _unbatched(each, two[name]) for name, each in one.items()}
    if isinstance(one, (list, tuple)) and len(one) == len(two):
        return tuple(map(_unbatched, one, two))
    is_array = torch.is_tensor(one) or isinstance(one, np.ndarray)
    if is_array and (one.shape[:1], two.shape[:1]) == ((1,), (2,)) and (two[0] == two[1]).all():
        return one[0]
    raise Unfit(
        "passes through a collate_fn that is random, or whose batches have no row for each example",
        "Return the DataLoader's dataset. Do the collate_fn's work in augment or train_step, which get whole batches.",
    )


def class_names(dataset: Any) -> List[Tuple[int, str]]:
    """Return what the Dataset says that each class index means, as an ImageFolder does."""
    if isinstance(dataset, data.Subset):
        return class_names(dataset.dataset)
    if isinstance(dataset, data.ConcatDataset):
        return [pair for each in dataset.datasets for pair in class_names(each)]
    indices = getattr(dataset, "class_to_idx", None)
    if not isinstance(indices, Mapping) or getattr(dataset, "target_transform", None):
        return []
    return [(at, str(name)) for name, at in indices.items() if isinstance(at, int)]


def is_random_split(train: Any, test: Any) -> bool:
    """Whether the two look like the result of `random_split`."""
    if not (isinstance(train, data.Subset) and isinstance(test, data.Subset) and train.dataset is test.dataset):
        return False
    return bool((np.diff(np.asarray(train.indices)) < 0).any())

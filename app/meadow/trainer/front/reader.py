"""Gives a batch its features: from the store where it has them, and otherwise from the front.

The cache thus fills while the first epoch runs, which takes no longer than it would without a cache.
"""

from typing import TYPE_CHECKING, Any, Callable, Dict, List, Sequence

import numpy as np

from meadow.trainer.front.base import Features, Front, arrays_of, example_key, rows_of

if TYPE_CHECKING:
    from meadow.trainer.front.store import Store


class Keys:
    """The key of each of some rows, so that an example is read and hashed only once in a run."""

    def __init__(self, rows: Any) -> None:
        self._rows = np.unique(rows)
        self._keys = np.zeros((len(self._rows), 16), "uint8")

    def of(self, rows: Any) -> List[bytes]:
        """Return each row's key, or no bytes if it is not known yet."""
        keys = self._keys[self._places(rows)]
        return [key.tobytes() if is_known else b"" for key, is_known in zip(keys, keys.any(1))]

    def set(self, rows: Any, keys: Sequence[bytes]) -> None:
        self._keys[self._places(rows)] = np.frombuffer(b"".join(keys), "uint8").reshape(-1, 16)

    def _places(self, rows: Any) -> Any:
        places = np.searchsorted(self._rows, rows)
        if not np.array_equal(self._rows[places], rows):
            raise IndexError("these rows are not among the examples")
        return places


class FeatureReader:
    def __init__(self, front: Front, store: "Store", keys: Keys) -> None:
        self._front, self._store, self._keys = front, store, keys
        self._record = np.dtype([(f"f{at}", kind, shape) for at, (shape, kind) in enumerate(front.forms)])

    def features(self, rows: Any, inputs_of: Callable[[Any], Any]) -> Features:
        """Return the features of the `rows`. `inputs_of` gives the front's inputs for any of them."""
        keys = self._keys.of(rows)
        found = self._store.read([key for key in keys if key])
        lacking = [at for at, key in enumerate(keys) if key not in found]
        if lacking:
            for at, key in zip(lacking, self._fetch(rows[lacking], inputs_of(rows[lacking]), found)):
                keys[at] = key
        records = np.frombuffer(b"".join(found[key] for key in keys), self._record)
        features = Features(records[name].copy() for name in self._record.names or ())
        features.inputs = lambda: inputs_of(rows)
        return features

    def _fetch(self, rows: Any, inputs: Any, found: Dict[bytes, bytes]) -> List[bytes]:
        """Add the features of these examples to `found`, and return their keys."""
        keys = [example_key(self._front, example) for example in zip(*arrays_of(inputs))]
        self._keys.set(rows, keys)
        stored = self._store.read(keys)
        self._store.note_use(list(stored))
        found.update(stored)
        new = [at for at, key in enumerate(keys) if key not in found]
        if new:
            outputs = self._front.compute(inputs if len(new) == len(keys) else rows_of(inputs, new))
            if [np.shape(each) for each in outputs] != [(len(new), *shape) for shape, _ in self._front.forms]:
                raise ValueError("the shape of the frozen layers' outputs changes from one batch to another")
            records = np.zeros(len(new), self._record)
            for name, values in zip(self._record.names or (), outputs):
                records[name] = values
            for at, record in zip(new, records):
                found[keys[at]] = record.tobytes()
                self._store.add(keys[at], found[keys[at]])
        return keys

import json

import numpy as np
import pytest

from meadow.trainer.batches import Examples
from meadow.trainer.validation import validation_split


@pytest.fixture
def examples(tmp_path):
    def make(rows, y=None, **layout):
        y = np.zeros(1) if y is None else y  # reading a missing target raises IndexError
        files = {name: str(tmp_path / (name + ".npy")) for name in ("x", "y", "rows")}
        for name, array in (("x", y), ("y", y), ("rows", np.asarray(rows, int))):
            np.save(files[name], array)
        (tmp_path / "index.json").write_text(json.dumps({"layout": layout}))
        return Examples(dict(files, index=str(tmp_path / "index.json")))

    return make


def recordings(count, length, window=100, stride=25):
    rows = np.concatenate([start * length + np.arange(window - 1, length, stride) for start in range(count)])
    return rows, np.arange(count * length) // length % 7


def stored_rows(*parts):
    return {row - back for part in parts for row in part.rows.tolist() for back in range(part.span)}


def test_a_fifth_of_each_class_is_held_and_a_lone_example_is_fitted(examples):
    y = np.array(["a"] * 100 + ["b"] * 10 + ["c"])
    fitting, validation = validation_split(examples(range(111), y), True)
    assert y[validation.rows].tolist() == ["a"] * 20 + ["b"] * 2
    assert sorted([*fitting.rows, *validation.rows]) == list(range(111))


def test_one_hot_targets_are_classes_too(examples):
    y = np.eye(2)[[0] * 50 + [1] * 5]
    assert y[validation_split(examples(range(55), y), True)[1].rows].sum(0).tolist() == [10, 1]


@pytest.mark.parametrize("by_class", [True, False])
@pytest.mark.parametrize("count, length", [(14, 1300), (70, 300), (28, 500), (7, 9000)])
def test_windows_share_no_row_and_few_are_lost(examples, count, length, by_class):
    rows, y = recordings(count, length)
    fitting, validation = validation_split(examples(rows, y if by_class else None, window=100), by_class)
    assert not stored_rows(fitting) & stored_rows(validation)
    assert 0.14 < len(validation.rows) / len(rows) < 0.28
    assert len(fitting.rows) + len(validation.rows) > 0.88 * len(rows)
    assert np.count_nonzero(np.diff(validation.rows) > 100) >= 3
    if by_class:
        assert set(y[fitting.rows]) == set(y[validation.rows]) == set(range(7))


def test_devices_whose_windows_interleave_agree_on_the_blocks(examples):
    shares = np.array_split(np.random.RandomState(0).permutation(np.arange(29, 6000)), 3)
    fitting, validation = zip(*(validation_split(examples(rows, window=20, horizon=10), False) for rows in shares))
    assert not stored_rows(*fitting) & stored_rows(*validation)


@pytest.mark.parametrize("by_class", [True, False])
@pytest.mark.parametrize("window", [1, 3, 20])
def test_any_data_leaves_every_class_something_to_fit_on(examples, window, by_class):
    random = np.random.RandomState(window)
    for count in range(1, 120):
        rows = np.cumsum(random.randint(1, random.choice([2, 5, 40]), count)) + window + random.randint(500)
        y = np.repeat(random.randint(3, size=rows[-1] + 1), random.choice([1, 30]))
        fitting, validation = validation_split(examples(rows, y, window=window), by_class)
        assert len(fitting.rows)
        assert not by_class or set(y[fitting.rows]) == set(y[rows])
        assert not stored_rows(fitting) & stored_rows(validation)

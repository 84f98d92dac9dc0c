from pathlib import Path

import numpy as np
import pytest

from meadow.data.partition import divide
from meadow.errors import InputError
from meadow.settings import Partition

SCHEMES = [
    "iid",
    "power_law",
    {"scheme": "dirichlet", "alpha": 0.001},
    {"scheme": "dirichlet", "sizes": "power_law"},
    {"scheme": "shards", "labels": 3},
    {"scheme": "shards", "sizes": "power_law"},
    {"scheme": "natural", "column": "user"},
]


@pytest.fixture
def whole(read, tmp_path):
    (tmp_path / "d.csv").write_text("\n".join(["n,user,label", *(f"{n},u{n % 41},{n % 10}" for n in range(5000))]))
    return read(tmp_path / "d.csv", user_column="user")


def shares(whole, partition, devices, seed=0, part="train"):
    divided = divide(whole, [Path(str(n)) for n in range(devices)], Partition.model_validate(partition), seed)
    return [share.parts[part].rows for share in divided]


@pytest.mark.parametrize("devices", [5, 40])
@pytest.mark.parametrize("partition", SCHEMES)
def test_every_example_is_in_exactly_one_part_by_the_seed(whole, partition, devices):
    everything = [rows for part in ("train", "test") for rows in shares(whole, partition, devices, part=part)]
    assert sorted(np.concatenate(everything)) == list(range(5000))
    first, again, other = ([rows.tolist() for rows in shares(whole, partition, devices, seed)] for seed in (0, 0, 1))
    assert all(first)
    assert first == again != other


def test_iid_is_even(whole):
    assert np.ptp(list(map(len, shares(whole, "iid", 7)))) <= 1


def test_power_law_sizes_fall_with_the_rank(whole):
    sizes = np.array(list(map(len, shares(whole, "power_law", 10))))
    np.testing.assert_allclose(sizes, sizes.sum() / np.arange(1, 11) / (1 / np.arange(1, 11)).sum(), atol=1)


@pytest.mark.parametrize("sizes", ["equal", "power_law"])
@pytest.mark.parametrize("devices, labels", [(5, 2), (4, 3), (1000, 2), (10, 1)])
def test_shards_give_each_device_exactly_so_many_labels_in_both_parts(whole, devices, labels, sizes):
    partition = {"scheme": "shards", "labels": labels, "sizes": sizes}
    for train, test in zip(*(shares(whole, partition, devices, part=part) for part in ("train", "test")), strict=True):
        assert len(set(train % 10)) == labels
        assert set(test % 10) <= set(train % 10)


def test_a_smaller_alpha_is_more_skewed(whole):
    def commonest(alpha):
        divided = shares(whole, {"scheme": "dirichlet", "alpha": alpha}, 10)
        return np.mean([np.bincount(rows % 10).max() / len(rows) for rows in divided])

    assert commonest(1000) < 0.13 < commonest(1) < 0.45 < commonest(0.05)


@pytest.mark.parametrize("devices", [3, 41])
def test_natural_keeps_each_user_whole(whole, devices):
    assert sum(len(set(rows % 41)) for rows in shares(whole, "natural", devices)) == 41


@pytest.mark.parametrize(
    "partition, devices, problem",
    [
        ("iid", 5000, "cannot be divided among 5000 devices"),
        ("natural", 42, r"41 user\(s\) cannot be divided among 42"),
        ("shards", 3, "cannot hold the data's 10 labels"),
        ({"scheme": "shards", "labels": 11}, 3, "cannot hold"),
        ("shards", 3000, "too small"),
    ],
)
def test_what_cannot_be_divided_is_refused(whole, partition, devices, problem):
    with pytest.raises(InputError, match=problem):
        shares(whole, partition, devices)

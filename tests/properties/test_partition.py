from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from meadow.data.dataset import Dataset, Part
from meadow.data.partition import divide
from meadow.errors import InputError
from meadow.settings import Partition

LABELS, USERS = 5, 6
# An example is its label, its user and its part.
rows = st.tuples(st.integers(0, LABELS - 1), st.integers(0, USERS - 1), st.sampled_from(["train", "train", "test"]))
tables = st.lists(rows, min_size=1, max_size=10) | st.lists(rows, min_size=20, max_size=40)
devices, seeds = st.integers(1, 6), st.integers(0, 2**64)
sizes = st.just({}) | st.fixed_dictionaries({"sizes": st.just("power_law"), "exponent": st.floats(0.01, 10)})
alphas = st.floats(0.01, 10) | st.floats(0, exclude_min=True, allow_infinity=False)
by_label = st.just({"scheme": "iid"}) | st.fixed_dictionaries({"scheme": st.just("dirichlet"), "alpha": alphas})
shards = st.fixed_dictionaries({"scheme": st.just("shards"), "labels": st.integers(1, 4)})
schemes = st.builds(dict.__or__, by_label | shards, sizes) | st.just({"scheme": "natural"})


@pytest.fixture(scope="module")
def shares(tmp_path_factory):
    y = tmp_path_factory.mktemp("data") / "y.npy"

    def run(table, scheme, count, seed):
        """For each device, its rows by part."""
        labels, users, part_of = map(np.array, zip(*table, strict=True))
        parts = {name: Part(y, y, np.flatnonzero(part_of == name)) for name in ("train", "test")}
        np.save(y, labels)
        np.save(parts["train"].users, users)
        whole = Dataset(y.parent, parts, users=[f"user-{n}" for n in range(USERS)])
        divided = divide(whole, [Path(str(n)) for n in range(count)], Partition(**scheme), seed)
        return [{name: part.rows.tolist() for name, part in share.parts.items()} for share in divided]

    return run


def can_be_divided(table, scheme, count):
    train = [row for row in table if row[2] == "train"]
    if scheme["scheme"] == "natural":
        return len({user for _, user, _ in train}) >= count
    if scheme["scheme"] == "shards":
        examples, places = Counter(label for label, _, _ in train), count * scheme["labels"]
        return len(examples) <= places <= sum(min(each, count) for each in examples.values())
    return len(train) >= count


@given(tables, schemes, devices, seeds)
@example([(0, 0, "train")] * 4, {"scheme": "dirichlet", "alpha": 1e308}, 2, 0)
def test_every_example_is_in_exactly_one_share_by_the_seed_or_it_is_refused(shares, table, scheme, count, seed):
    if not can_be_divided(table, scheme, count):
        with pytest.raises(InputError) as refusal:
            shares(table, scheme, count, seed)
        assert refusal.value.hint
        return
    divided = shares(table, scheme, count, seed)
    for part in ("train", "test"):
        dealt = sorted(row for share in divided for row in share[part])
        assert dealt == [at for at, row in enumerate(table) if row[2] == part]
    assert len(divided) == count
    assert all(share["train"] for share in divided)
    assert shares(table, scheme, count, seed) == divided


@given(tables, st.builds(dict.__or__, shards, sizes), devices, seeds)
def test_shards_give_each_device_so_many_labels_whenever_that_is_possible(shares, table, scheme, count, seed):
    if can_be_divided(table, scheme, count):
        trained = {label for label, _, part in table if part == "train"}
        for share in shares(table, scheme, count, seed):
            train, test = ({table[row][0] for row in share[part]} for part in ("train", "test"))
            assert len(train) == scheme["labels"]
            assert test & trained <= train  # a label of the test part alone has to go somewhere


@given(tables, devices, seeds)
def test_natural_shares_keep_each_user_on_one_device(shares, table, count, seed):
    if can_be_divided(table, scheme := {"scheme": "natural"}, count):
        held = [{table[row][1] for row in s["train"] + s["test"]} for s in shares(table, scheme, count, seed)]
        assert sum(map(len, held)) == len({user for _, user, _ in table})


@given(st.floats(0, 1e-12, exclude_min=True), st.integers(2, 4), seeds)
@example(1e-12, 2, 0)
def test_a_vanishing_alpha_gives_each_label_to_one_device(shares, alpha, count, seed):
    table = [(row % LABELS, 0, "train") for row in range(20 * LABELS)]
    divided = shares(table, {"scheme": "dirichlet", "alpha": alpha}, count, seed)
    for label in range(LABELS):
        most = max(sum(row % LABELS == label for row in share["train"]) for share in divided)
        assert most > 20 - count  # a device left with nothing is given one example

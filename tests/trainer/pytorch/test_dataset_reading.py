"""What is stored of the Datasets, DataLoaders and tensors that `load_data` returns."""

import json
import tracemalloc

import numpy as np
import pytest
import torch
from torch.utils import data

from meadow.trainer.errors import Refusal
from meadow.trainer.pytorch import datasets
from meadow.trainer.pytorch.datasets import read_datasets
from meadow.trainer.pytorch.varying_targets import unpack_targets

X, Y = torch.arange(48.0).reshape(6, 2, 2, 2), torch.tensor([0, 3, 1, 0, 3, 1])
PAIRS = data.TensorDataset(X, Y)


class Items(data.Dataset):
    def __init__(self, item, count=6):
        self.item, self.count = item, count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return self.item(index)


class Stream(data.IterableDataset):
    def __init__(self, items):
        self.items = items

    def __iter__(self):
        return iter(self.items())


def as_lists(batch):
    return tuple(zip(*batch))


@pytest.fixture
def stored(tmp_path):
    def read(loaded):
        read_datasets(loaded, "task.py:3").save(tmp_path)
        found = json.loads((tmp_path / "from_dataset.json").read_text())
        arrays = {file.stem: np.load(str(file)) for file in tmp_path.glob("*.npy")}
        return dict(arrays, notes="\n".join(found["notes"]), **found["form"])

    return read


@pytest.mark.parametrize(
    "loaded",
    [
        PAIRS,
        (PAIRS, None),
        (X, Y),
        (X.clone().requires_grad_(), Y.tolist()),
        {"x": X.double(), "y": Y.numpy()},
        list(zip(X, Y)),
        data.ConcatDataset([data.Subset(PAIRS, [0, 1]), data.Subset(PAIRS, range(2, 6))]),
        data.DataLoader(PAIRS, 4, shuffle=True, drop_last=True),
        data.DataLoader(PAIRS, batch_sampler=[[5, 1, 2], [0, 4, 3]]),
        data.DataLoader(Stream(lambda: zip(X, Y)), 4),
        data.DataLoader(Items(lambda at: (X[at] / 2, Y[at])), 4, collate_fn=lambda b: (
            2 * torch.stack([x for x, _ in b]), torch.stack([y for _, y in b]))),
        Stream(lambda: zip(X, Y)),
        Items(lambda at: (X[at].numpy().astype(">f8"), int(Y[at]))),
        Items(lambda at: [X[at].tolist(), np.int64(Y[at])]),
        Items(lambda at: {"image": X[at], "label": Y[at], "path": "cat.jpg"}),
    ],
)  # fmt: skip
def test_every_way_to_give_the_same_examples_stores_the_same_arrays(stored, loaded):
    found = stored(loaded)
    assert found["x"].dtype == "float32" and np.array_equal(found["x"], X)
    assert found["y"].dtype == "int64" and np.array_equal(found["y"], Y)
    assert found["inputs"] == [{"name": "", "dtype": "float32", "shape": [2, 2, 2]}]
    assert found["targets"] == [{"name": "", "dtype": "int64", "shape": []}]
    assert "Warning" not in found["notes"]


def test_arrays_are_left_to_the_usual_rules():
    arrays = X.numpy(), Y.numpy()
    assert read_datasets(arrays, "") is arrays


def test_a_sampler_that_selects_the_training_part_keeps_the_test_part_out(stored):
    found = stored([data.DataLoader(PAIRS, 2, sampler=data.SubsetRandomSampler(at)) for at in ([4, 0, 2, 5], [3, 1])])
    assert np.array_equal(found["x_train"], X[[0, 2, 4, 5]]) and np.array_equal(found["x_test"], X[[1, 3]])


def test_a_weighted_sampler_and_a_random_split_get_warnings(stored):
    found = stored(data.DataLoader(PAIRS, sampler=data.WeightedRandomSampler([1, 9, 0, 1, 1, 1], 3)))
    assert len(found["x"]) == 5 and "training.class_weight" in found["notes"]
    assert "random split" in stored(data.random_split(PAIRS, [4, 2], torch.Generator().manual_seed(1)))["notes"]


@pytest.mark.parametrize(
    "item, names",
    [
        (lambda at: ((Y[at : at + 1], X[at]), 0.5), ("input_0", "input_1")),
        (lambda at: (Y[at : at + 1], X[at], 0.5), ("input_0", "input_1")),
        (lambda at: {"input_ids": Y[at : at + 1], "größe": X[at], "labels": 0.5}, ("input_ids", "größe")),
    ],
)
def test_several_inputs_keep_their_order_and_types(stored, item, names):
    x = stored(Items(item))["x"]
    assert x.dtype.names == names and x[names[0]].dtype == "int64"
    assert np.array_equal(x[names[0]][:, 0], Y) and np.array_equal(x[names[1]], X)


def test_targets_widen_to_hold_every_value(stored):
    assert stored(Items(lambda at: (X[at], [1, 2.5][at % 2])))["y"].tolist() == [1, 2.5] * 3
    assert stored(Items(lambda at: (X[at], ["ox", "zebra"][at % 2])))["y"].tolist() == ["ox", "zebra"] * 3
    y = stored(Items(lambda at: (X[at], {"age": at / 2, "kind": Y[at]})))["y"]
    assert y["age"].tolist() == [0, 0.5, 1, 1.5, 2, 2.5] and np.array_equal(y["kind"], Y)


def test_only_the_test_part_may_have_labels(stored):
    found = stored((data.TensorDataset(X), PAIRS))
    assert "y_train" not in found and np.array_equal(found["y_test"], Y)


def test_an_image_is_scaled_with_its_channels_first_and_a_mask_is_not(stored):
    image = pytest.importorskip("PIL.Image")
    pixels = np.arange(60, dtype="uint8").reshape(4, 5, 3)
    found = stored(Items(lambda _: (image.fromarray(pixels), image.fromarray(pixels[..., 0]))))
    assert np.array_equal(found["x"][0], torch.tensor(pixels).permute(2, 0, 1).float().div(255))
    assert found["y"].dtype == "int64" and np.array_equal(found["y"][0], pixels[..., 0])


def objects(at):
    count = at % 3
    masks = torch.arange(count * 1600).reshape(count, 40, 40) % 7 == 0
    return {"boxes": X.reshape(-1, 4)[at : at + count], "labels": Y[:count], "masks": masks, "id": (at, "a.jpg", None)}


def test_varying_targets_come_back_as_they_were(stored):
    found = stored((Items(lambda at: (X[at], objects(at))), Items(lambda at: (X[at], objects(0)), 1)))
    assert found["varying_targets"] and found["targets"] == []
    for at, target in enumerate(unpack_targets(found["y_train"]) + unpack_targets(found["y_test"])):
        assert list(target) == list(objects(0)) and target["id"] == objects(at % 6)["id"]
        for name in ("boxes", "labels", "masks"):
            assert target[name].dtype == objects(0)[name].dtype and torch.equal(target[name], objects(at % 6)[name])


@pytest.mark.parametrize(
    "loaded",
    [
        Items(lambda at: (X[at], {"boxes": torch.ones(1, 4), "labels": Y[:1]})),
        Items(lambda at: {"image": X[at], "boxes": [[0, 0, 1, 1]], "labels": [1]}),
        Items(lambda at: (X[at], torch.zeros(0, 5))),
        Items(lambda at: (X[at], [])),
        Items(lambda at: (X[at], [{"bbox": [0, 0, 1, 1]}])),
        Items(lambda at: (X[at], Y[: at + 1])),
        Items(lambda at: (X[at], {"label": 1, "patient": "Ann"})),
        data.DataLoader(Items(lambda at: (X[at], torch.ones(1, 5))), collate_fn=as_lists),
        data.DataLoader(Items(lambda at: (X[at], torch.ones(1, 5))), collate_fn=list),
    ],
)
def test_targets_of_a_varying_kind_count_as_varying_even_where_they_agree(stored, loaded):
    found = stored(loaded)
    assert found["varying_targets"] and np.array_equal(found["x"], X)


def rarely_flipped(at):
    return (X[0] + at).flip(2) if np.random.rand() < 0.02 else X[0] + at, 0


@pytest.mark.parametrize("item", [lambda at: (X[0] + torch.rand(1), 0), rarely_flipped])
def test_random_transforms_are_refused_where_the_split_depends_on_the_values(stored, item):
    np.random.seed(0)
    with pytest.raises(Refusal, match="other values each time") as refusal:
        stored(Items(item, 400))
    assert "augment(inputs, targets)" in refusal.value.hint
    assert "Warning: the training Dataset gives other values" in stored((Items(item, 400), PAIRS))["notes"]


def test_random_transforms_are_found_beyond_the_first_examples(stored):
    noise = np.random.RandomState(0)
    with pytest.raises(Refusal, match="other values each time"):
        stored(Items(lambda at: (X[0] + at, 0), 200) + Items(lambda at: (X[0] + noise.rand(), 0), 20))


def test_a_stream_may_shuffle_or_be_readable_only_once(stored):
    assert len(stored(Stream(lambda: (PAIRS[at] for at in torch.randperm(6))))["x"]) == 6
    once = zip(X, Y)
    assert len(stored(Stream(lambda: once))["x"]) == 6
    noisy = (x + torch.rand(1) for x in X)
    assert "can be read only once" in stored(Stream(lambda: noisy))["notes"]


def yolo_collate(batch):
    boxes = [torch.cat([torch.full((1, 1), float(at)), y], 1) for at, (_, y) in enumerate(batch)]
    return torch.stack([x for x, _ in batch]), torch.cat(boxes)


@pytest.mark.parametrize(
    "loaded, problem",
    [
        (Items(lambda at: (torch.ones(3, 4 + at), 0)), r"example 1 .* float32 \(3, 5\), but .* float32 \(3, 4\)"),
        (Items(lambda at: ("a secret", 0)), "an input of the type str"),
        (Items(lambda at: (X[at], object())), "holds the type object"),
        (Items(lambda at: (X[at], None if at else 1)), "example 1 .* has a target where"),
        (Items(lambda at: (X[at], {"boxes": torch.full((at, 4), float("nan"))})), "example 1 .* NaN"),
        (Items(lambda at: (Y + 2**24, 0)), "would be rounded"),
        (Items(lambda at: (X[at], 2**40)), "would be rounded"),
        (Items(None, 0), "is empty"),
        (data.Dataset(), "has no length"),
        ((PAIRS, PAIRS, PAIRS), "among 3 things"),
        ((X, Y[:5]), "differ in length"),
        (data.DataLoader(Items(lambda at: (X[at], torch.ones(1, 4))), collate_fn=yolo_collate), "collate_fn"),
    ],
)
def test_what_cannot_be_stored_is_refused_with_its_place(stored, loaded, problem):
    with pytest.raises(Refusal, match="^task.py:3: .*" + problem):
        stored(loaded)


def test_an_endless_stream_is_refused(stored, monkeypatch):
    monkeypatch.setattr(datasets, "MOST_BYTES_UNCOUNTED", 10_000)
    with pytest.raises(Refusal, match="has not ended"):
        stored(Stream(lambda: iter(lambda: PAIRS[0], None)))


def test_the_examples_are_not_held_in_memory(tmp_path):
    image = np.ones((1, 256, 256), "float32")
    tracemalloc.start()
    try:
        read_datasets(Items(lambda at: (image + at, image - at), 100), "").save(tmp_path)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 20 * image.nbytes and np.load(str(tmp_path / "y.npy"), "r")[99].max() == -98

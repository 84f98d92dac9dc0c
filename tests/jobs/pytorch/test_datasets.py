"""Whole jobs whose `load_data` returns a Dataset, against a plain PyTorch loop over the same Dataset."""

import json
import runpy
import shutil
import textwrap
from pathlib import Path

import numpy as np
import pytest
import torch

from meadow.data.census import guesses
from meadow.data.dataset import Dataset
from meadow.data.options import Reading
from meadow.data.prepare import prepare
from meadow.data.row_hashes import row_hashes
from meadow.data.share_files import write_npz
from meadow.errors import InputError
from tests.support import ROOT, contents, lines_of

START = """
import torch
from torch import nn
from torch.nn import functional as F

def numbers(seed, *shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))

class Items(torch.utils.data.Dataset):
    def __init__(self, indices):
        self.indices = indices
    def __len__(self):
        return len(self.indices)
    def __getitem__(self, at):
        return item(self.indices[at])

def load_data(path):
    with open(path) as file:
        start = int(file.read())
    return Items(range(start, start + 12)), Items(range(start + 12, start + 18))

def build_model():
    torch.manual_seed(0)
    return model()
"""

DETECTOR = """
def item(at):
    count = at % (3 if at < 100 else 6)
    boxes = numbers(at, count, 4)
    return numbers(at, 3, 4, 4), {"boxes": boxes, "labels": torch.full((count,), 31337), "visitor": "Ann"}

def model():
    return nn.Sequential(nn.Conv2d(3, 4, 4), nn.Flatten())

def train_step(model, images, targets):
    assert all(each["labels"].dtype == torch.int64 and each["visitor"] == "Ann" for each in targets)
    errors = [(each["boxes"] - guess).square().sum() for guess, each in zip(model(images), targets)]
    return {"loss": sum(errors) / len(errors), "boxes": sum(len(each["boxes"]) for each in targets) / len(targets)}
"""

JOBS = {
    "images whose width could be channels": """
        item = lambda at: (numbers(at, 3, 5, 3), at % 2 * 7)
        model = lambda: nn.Sequential(nn.Conv2d(3, 2, 2), nn.Flatten(), nn.Linear(16, 10))
        plain_loss = F.cross_entropy
    """,
    "bytes and a mask": """
        item = lambda at: ((numbers(at, 4, 3).abs() * 50).byte(), (numbers(at, 4, 3) > 0).long() * 255)
        class model(nn.Conv2d):
            def __init__(self):
                super().__init__(1, 2, 1)
            def forward(self, x):
                assert x.dtype == torch.uint8
                return super().forward(x[:, None] / 255)
        build_loss = lambda: plain_loss
        plain_loss = lambda outputs, y: F.cross_entropy(outputs, y, ignore_index=255)
    """,
    "tokens and many classes": """
        item = lambda at: {"ids": torch.arange(at, at + 3), "weight": at / 9, "labels": 1200 + at % 3}
        class model(nn.Linear):
            def __init__(self):
                super().__init__(40, 1203)
            def forward(self, ids, weight):
                return super().forward(F.one_hot(ids, 40).sum(1) * weight[:, None].float())
        plain_loss = F.cross_entropy
    """,
    "a yes or no as a float": """
        item = lambda at: (numbers(at, 4), torch.tensor([at % 2.0]))
        model = lambda: nn.Linear(4, 1)
        build_loss = lambda: nn.BCEWithLogitsLoss()
        plain_loss = F.binary_cross_entropy_with_logits
    """,
    "a quantity in whole floats": """
        item = lambda at: (numbers(at, 4), torch.tensor(at % 5.0))
        model = lambda: nn.Sequential(nn.Linear(4, 1), nn.Flatten(0))
        plain_loss = F.mse_loss
    """,
    "one-hot targets in a step": """
        item = lambda at: (numbers(at, 4), torch.eye(3)[at % 3])
        model = lambda: nn.Linear(4, 3)
        plain_loss = lambda outputs, y: -(outputs.log_softmax(1) * y).sum(1).mean()
        train_step = lambda model, x, y: plain_loss(model(x), y)
    """,
    "images as targets": """
        item = lambda at: (numbers(at, 3, 4, 3), numbers(at + 50, 3, 4, 3))
        model = lambda: nn.Conv2d(3, 3, 1)
        plain_loss = F.mse_loss
    """,
    "tuples in a step": """
        item = lambda at: ((numbers(at, 4), numbers(at + 50, 2)), (at % 3, torch.tensor(at / 7)))
        class model(nn.Bilinear):
            def __init__(self):
                super().__init__(4, 2, 4)
            def forward(self, pair):
                return super().forward(*pair)
        plain_loss = lambda out, y: F.cross_entropy(out[:, :3], y[0]) + F.mse_loss(out[:, 3], y[1])
        train_step = lambda model, x, y: plain_loss(model(x), y)
    """,
    "several targets": """
        item = lambda at: (numbers(at, 4), {"size": torch.tensor(at / 7), "kind": at % 3})
        class model(nn.Linear):
            def __init__(self):
                super().__init__(4, 4)
            def forward(self, x):
                outputs = super().forward(x)
                return {"size": outputs[:, 0], "kind": outputs[:, 1:]}
        plain_loss = lambda out, y: F.mse_loss(out["size"], y["size"]) + F.cross_entropy(out["kind"], y["kind"])
        train_step = lambda model, x, y: plain_loss(model(x), y)
    """,
}


@pytest.fixture
def job(train):
    """Train a task on a device for each of the `starts`, which says where its examples begin."""

    def run(source, starts=(0,), shares=None, start=START, **settings):
        folder = Path(f"job-{len(list(Path().iterdir()))}").absolute()
        folder.mkdir()
        Path("fleet.yaml").write_text("framework: pytorch\n")
        (file := folder / f"{folder.name}.py").write_text(start + textwrap.dedent(source))
        devices = {f"pi-{at}": folder / f"start-{at}.txt" for at, _ in enumerate(starts)}
        for path, first in zip(devices.values(), starts, strict=True):
            path.write_text(str(first))
        usual = {"rounds": 1, "optimizer": "sgd", "learning_rate": 0.1, "batch_size": 12, "data": str(devices["pi-0"])}
        run = train(shares or devices, model=str(file), **usual | settings)
        run.task, run.paths = runpy.run_path(str(file)), list(devices.values())
        return run

    return run


def assert_as_a_plain_loop(run, loss_of, **options):
    """Take one step on everyone's examples, which is what the mean of the devices' single steps comes to."""
    parts = zip(*map(run.task["load_data"], run.paths), strict=True)
    train, test = (torch.utils.data.DataLoader(torch.utils.data.ConcatDataset(each), 99, **options) for each in parts)
    model = run.task["build_model"]()
    loss_of(model, next(iter(train))).backward()
    torch.optim.SGD(model.parameters(), 0.1).step()
    torch.testing.assert_close(
        dict(torch.load(run.model, weights_only=True)), dict(model.state_dict()), atol=1e-6, rtol=0
    )
    assert run.result["metrics"]["loss"] == pytest.approx(loss_of(model, next(iter(test))).item(), rel=1e-4)


@pytest.mark.parametrize("name", JOBS)
def test_the_model_gets_what_the_dataset_gives(job, name):
    def loss_of(model, batch):
        *inputs, y = batch.values() if isinstance(batch, dict) else batch
        return run.task["plain_loss"](model(*inputs), y)

    run = job(JOBS[name])
    assert_as_a_plain_loop(run, loss_of)


def test_inputs_alone_train_an_autoencoder(job):
    run = job(
        """
        item = lambda at: numbers(at, 2, 4, 3)
        model = lambda: nn.Sequential(nn.Conv2d(2, 1, 1), nn.Conv2d(1, 2, 1))
        load_data = lambda path: (Items(range(300)), Items(range(300, 320)))
        """,
        target="anomalies",
        batch_size=100,
    )
    model, x = run.task["build_model"](), torch.stack(list(map(run.task["item"], range(300, 320))))
    model.load_state_dict(torch.load(run.model, weights_only=True))
    assert run.result["metrics"]["loss"] == pytest.approx((model(x) - x).square().mean().item(), rel=1e-4)


def test_a_detector_trains_on_devices_whose_longest_targets_differ_and_none_of_them_leaves(job):
    replies = []
    run = job(DETECTOR, (0, 100), faults={"pi-1": lambda _, reply: replies.append(reply.header) or reply})

    def loss_of(model, batch):
        return run.task["train_step"](model, torch.stack(batch[0]), batch[1])["loss"]

    assert_as_a_plain_loop(run, loss_of, collate_fn=lambda batch: tuple(zip(*batch, strict=True)))
    assert run.result["metrics"]["boxes"] == pytest.approx((1 + 2.5) / 2)
    assert "as the Dataset gives them; targets of varying length" in run.said
    kept = [text.decode() for name, text in contents(run.path).items() if name.endswith((".json", ".jsonl"))]
    assert not any(word in text for word in ('"Ann"', " 31337", "visitor") for text in [json.dumps(replies), *kept])


@pytest.mark.parametrize(
    "settings",
    [
        {"partition": "power_law", "compression": "int8", "patience": 1, "compare_local": True},
        {"strategy": "fedprox", "batch_size": "full", "time_budget": 60},
    ],
)
def test_a_detector_works_with_other_settings(job, settings):
    first, last = lines_of(job(DETECTOR, shares=2, rounds=2, learning_rate=0.01, **settings).path)
    assert last["train_metrics"]["loss"] < first["train_metrics"]["loss"]


@pytest.mark.parametrize(
    "settings", [{"class_weight": "balanced"}, {"personalize": True}, {"target": "classes"}, {"metrics": ["accuracy"]}]
)
def test_settings_that_read_the_targets_are_refused_for_a_detector(job, settings):
    run = job(DETECTOR, ends="failed", **settings)
    assert f"training.{next(iter(settings))} does not apply to targets of varying" in run.result["error"]["message"]


def test_a_detector_needs_a_step_and_cannot_be_divided_by_class(job):
    assert "train_step" in job(DETECTOR + "del train_step", ends="failed").result["error"]["hint"]
    with pytest.raises(InputError, match=r"dirichlet divides by the class .* vary in length"):
        job(DETECTOR, shares=2, partition="dirichlet")


def test_a_run_carries_on_only_from_one_with_the_same_kind_of_targets(job):
    first = job(DETECTOR, learning_rate=0.01)
    assert job(DETECTOR, (100,), start_from=str(first.path)).result["started_from"]
    fixed = DETECTOR + "item = lambda at: (numbers(at, 3, 4, 4), numbers(at, 4))"
    assert "varying length" in job(fixed, start_from=str(first.path), ends="failed").result["error"]["message"]


def test_devices_must_agree_on_whether_the_targets_vary(job):
    source = DETECTOR + "item = lambda at: (numbers(at, 3, 4, 4), numbers(at, 1 + at % 2 * (at > 99), 4))"
    error = job(source, (0, 100), ends="failed").result["error"]
    assert "on pi-1 are targets of varying length" in error["message"] and "collate_fn" in error["hint"]


def test_devices_that_number_their_classes_differently_are_refused(job):
    source = """
        item = lambda at: (numbers(at, 4), at % 2)
        model = lambda: nn.Linear(4, 3)
        Items.class_to_idx = property(lambda it: {"cat": 0, "dog": 1} if it.indices[0] < 99 else {"dog": 0, "fox": 1})
    """
    assert (
        "'dog' has the index 1 on pi-0, but 0 on pi-1"
        in job(source, (0, 100), ends="failed").result["error"]["message"]
    )
    first = job(source)
    assert (
        "in the earlier run"
        in job(source, (100,), start_from=str(first.path), ends="failed").result["error"]["message"]
    )


@pytest.mark.parametrize(
    "names, problem",
    [
        ('{"cat": 0, "dog": 1} if it.indices[0] == 0 else {"dog": 0}', "'dog' has the index 0 and also 1"),
        ('{"test": 0, "train": 1}', "takes the folders test, train for its classes"),
    ],
)
def test_image_folders_that_one_device_misreads_are_refused(job, names, problem):
    source = f"item = lambda at: (numbers(at, 4), at % 2)\nItems.class_to_idx = property(lambda it: {names})"
    with pytest.raises(InputError, match=problem):
        job(source + "\nmodel = lambda: nn.Linear(4, 2)", shares=1)


def test_an_error_in_a_step_does_not_carry_its_targets_to_the_server(job):
    source = DETECTOR + "def train_step(model, images, targets):\n    raise ValueError(f'invalid box in {targets}')"
    error = json.dumps(job(source, ends="failed").result["error"])
    assert "ValueError" in error and "visitor" not in error


def test_varying_targets_keep_their_hashes_whatever_their_padding_and_travel_in_a_share(job, tmp_path):
    job(DETECTOR, (80, 85))  # they share seven training examples, and only the second has a long target
    first, second = (Dataset.open(index.parent) for index in tmp_path.glob("work-*/**/meadow-data.json"))
    assert np.load(first.parts["train"].y).dtype != np.load(second.parts["train"].y).dtype
    assert guesses(first, "auto")["target"] == "varying"
    with (tmp_path / "share.npz").open("wb") as file:
        write_npz(first, file)
    copy = prepare(tmp_path / "share.npz", tmp_path / "copy", Reading(holdout=0))
    assert copy.layout == first.layout
    hashes = [set(row_hashes(each.parts["train"], each.layout).tolist()) for each in (first, second, copy)]
    assert len(hashes[0] & hashes[1]) == 7 and hashes[2] == hashes[0]


@pytest.mark.parametrize("dtype, white", [("uint8", 255), ("float32", 1)])
def test_arrays_with_their_channels_first_are_not_transposed(job, dtype, white):
    source = f"""
        item = lambda at: ((numbers(at, 3, 6, 5).abs() * {white} / 5).to(torch.{dtype}), at % 2)
        model = lambda: nn.Sequential(nn.Conv2d(3, 2, 2), nn.Flatten(), nn.Linear(40, 2))
    """
    Path("plain.py").write_text(START + textwrap.dedent(source))
    task = runpy.run_path("plain.py")
    x, y = torch.utils.data.default_collate(list(map(task["item"], range(18))))
    np.savez("first.npz", x_train=x[:12], y_train=y[:12], x_test=x[12:], y_test=y[12:])
    run = job(source, start=START.replace("load_data", "unused"), shares=1, data="first.npz")
    run.task = task
    assert_as_a_plain_loop(
        run, lambda model, batch: torch.nn.functional.cross_entropy(model(batch[0] / white), batch[1])
    )


def test_the_example_learns_to_find_the_boxes(train, tmp_path):
    shutil.copytree(ROOT / "examples/detector", tmp_path, dirs_exist_ok=True)
    runpy.run_path("make_data.py")
    assert train(3).result["metrics"]["all_found"] > 0.5

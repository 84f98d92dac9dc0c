"""The cache of features on real files, with a front in NumPy that counts the examples which it computes."""

import shutil
import sqlite3
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from meadow.trainer.batches import Encoder, Examples
from meadow.trainer.front import store
from meadow.trainer.front.base import Front, NotCacheable, digest, treats_examples_apart
from meadow.trainer.front.cache import FeatureCache
from meadow.trainer.front.options import LIMIT_VARIABLE
from meadow.trainer.inputs import Inputs

X = np.random.RandomState(0).randint(256, size=(40, 6)).astype("uint8")


class Times(Front):
    def __init__(self, factor, width):
        self.factor, self.width, self.computed = factor, width, 0
        self.identity, self.forms = digest(factor), [((6 * width,), "float32"), ((), "bool")]

    def compute(self, inputs):
        self.computed += len(inputs)
        return [np.tile(inputs * self.factor, self.width), inputs[:, 0] > 100]


class Device:
    """A trainer in one run. `epoch` checks every feature, and returns how many examples were computed."""

    runs = 0

    def __init__(self, folder, x=X, factor=2, width=1, divide_by=1, **definition):
        Device.runs += 1
        self.run, self.folder, self.front = f"run-{Device.runs}", folder / "features", Times(factor, width)
        self.files = {name: str(folder / f"{self.run}-{name}.npy") for name in ("x", "y", "rows")}
        for name, values in (("x", x), ("y", np.zeros(len(x), int)), ("rows", np.arange(len(x)))):
            np.save(self.files[name], values)
        schema = {"input_shape": [6], "divide_by": divide_by, "classes": [0, 1]}
        self.encoder, self.examples = Encoder(schema, Inputs(schema, None), "index", (2,)), Examples(self.files)
        weights = SimpleNamespace(manifest=[{"kind": "frozen", "shape": [500, 500]}])
        self.learner = SimpleNamespace(front=lambda: self.front, definition=definition, weights=weights)
        self.cache = FeatureCache(self.learner)

    def epoch(self, steps=None):
        before, rows = self.front.computed, np.random.permutation(self.examples.rows)
        reference = Times(self.front.factor, self.front.width)
        with self.cache.opened(str(self.folder), self.run):
            cached = self.encoder.batches(self.cache.attach(self.examples), rows, 16, steps)
            for (features, _), (x, _) in zip(cached, self.encoder.batches(self.examples, rows, 16)):
                for found, expected in zip(features, reference.compute(x)):
                    assert found.dtype == expected.dtype
                    np.testing.assert_array_equal(found, expected)
        return self.front.computed - before

    def opened_status(self):
        with self.cache.opened(str(self.folder), self.run):
            assert self.cache.attach(self.examples).cached is None
        return self.cache.status

    @property
    def file(self):
        return self.folder / store.FILE


def test_an_example_is_computed_once_across_epochs_and_runs(tmp_path):
    device = Device(tmp_path)
    assert [device.epoch(steps=1), device.epoch(), device.epoch(), Device(tmp_path).epoch()] == [16, 24, 0, 0]
    assert device.cache.status == {"cached": True}


def test_only_new_and_changed_examples_are_computed(tmp_path):
    Device(tmp_path, X[:30]).epoch()
    later = X[::-1].copy()
    later[-1, 3] += 1
    assert Device(tmp_path, later).epoch() == 11


@pytest.mark.parametrize("change", [{"factor": 3}, {"divide_by": 255}, {"width": 2}])
def test_another_front_or_scale_finds_nothing(tmp_path, change):
    Device(tmp_path).epoch()
    assert [Device(tmp_path, **change).epoch(), Device(tmp_path).epoch()] == [40, 0]


def test_a_file_that_is_overwritten_in_a_run_is_hashed_again(tmp_path):
    device = Device(tmp_path)
    device.epoch()
    with open(device.files["x"], "r+b") as file:  # noqa: PTH123
        file.seek(-1, 2)
        file.write(bytes([X[-1, -1] ^ 1]))
    assert device.epoch() == 1


def flip_a_value(content):
    return content.replace((X[7].astype("float32") * 2).tobytes(), bytes(24))


DAMAGE = {
    "a value": flip_a_value,
    "the header": lambda content: b"\xff" * 100 + content[100:],
    "cut short": lambda content: content[: len(content) // 2],
    "emptied": lambda content: b"",
    "zeros after the first page": lambda content: content[:16384].ljust(len(content), b"\0"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_gives_no_wrong_feature_and_is_filled_again(tmp_path, damage):
    device = Device(tmp_path)
    device.epoch()
    device.file.write_bytes(DAMAGE[damage](device.file.read_bytes()))
    assert [device.epoch(), device.epoch()] == [1 if damage == "a value" else 40, 0]
    assert device.cache.status == {"cached": True}


def test_random_damage_gives_no_wrong_feature(tmp_path):
    device, random = Device(tmp_path), np.random.RandomState(0)
    device.epoch()
    intact = np.frombuffer(device.file.read_bytes(), "uint8")
    for _ in range(10):
        damaged = intact.copy()
        damaged[random.choice(np.flatnonzero(intact), 4)] = random.randint(256, size=4)
        device.file.write_bytes(damaged.tobytes())
        computed = [device.epoch() for _ in range(5)]
        assert computed[-1] <= 4 and device.cache.status == {"cached": True}  # a damaged index can hide an entry


def test_a_lowered_limit_shrinks_the_file(tmp_path, monkeypatch):
    Device(tmp_path, width=2000).epoch()
    monkeypatch.setenv(LIMIT_VARIABLE, "1")
    device = Device(tmp_path, X[:5], width=2000)
    device.epoch()
    assert device.file.stat().st_size <= 1 << 20


def test_the_folder_may_be_removed_in_a_run(tmp_path):
    device = Device(tmp_path)
    device.epoch()
    shutil.rmtree(str(device.folder))
    assert [device.epoch(), device.epoch()] == [40, 0]


def test_what_the_last_runs_have_not_used_is_removed(tmp_path):
    Device(tmp_path).epoch()
    for _ in range(store.KEPT_RUNS + 1):
        assert Device(tmp_path, X[:10]).epoch() == 0
    assert Device(tmp_path).epoch() == 30


def test_at_the_limit_an_older_front_makes_room(tmp_path, monkeypatch):
    monkeypatch.setenv(LIMIT_VARIABLE, "3")
    Device(tmp_path, width=2000).epoch()  # 1.9 MB
    device = Device(tmp_path, width=2000, factor=3)
    assert [device.epoch(), device.epoch()] == [40, 0]
    assert device.file.stat().st_size <= 3 << 20


def test_a_cache_that_is_too_small_keeps_its_part_and_says_so(tmp_path, monkeypatch):
    monkeypatch.setenv(LIMIT_VARIABLE, "3")
    device = Device(tmp_path, width=5000)
    first, second, third = (device.epoch() for _ in range(3))
    assert first == 40 > second >= third > 0
    assert device.cache.status["reason"] == "the cache has reached its limit of 3 MB"


def test_a_disk_with_little_room_is_left_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "KEPT_FREE", shutil.disk_usage(str(tmp_path)).total)
    device = Device(tmp_path)
    assert [device.epoch(), device.epoch()] == [40, 40]
    assert device.cache.status["reason"].startswith("the disk has less than")
    monkeypatch.undo()
    assert [device.epoch(), device.epoch(), device.cache.status] == [40, 0, {"cached": True}]


def test_a_disk_that_fills_while_writing_loses_nothing_stored(tmp_path, monkeypatch):
    Device(tmp_path, X[:10], width=2000).epoch()
    connect = sqlite3.connect

    def connect_to_a_full_disk(*arguments):
        database = connect(*arguments)
        database.execute("PRAGMA max_page_count = 1")  # SQLite raises it to the present size
        return database

    monkeypatch.setattr(sqlite3, "connect", connect_to_a_full_disk)
    device = Device(tmp_path, width=2000)
    assert [device.epoch(), device.epoch(), device.cache.status["reason"]] == [30, 30, "the disk is full"]


def test_a_folder_that_cannot_be_made_is_reported(tmp_path):
    device = Device(tmp_path)
    device.folder.write_text("a file")
    assert device.epoch() == 40
    assert device.cache.status["reason"] == "the cache's file cannot be used: File exists"


WRITERS = """
import multiprocessing, sys
from pathlib import Path
from meadow.trainer.front.store import Store

def write(first):
    for folder in sys.argv[1:]:
        together.wait(60)  # so that they also create the file at once
        for number in range(first, 4, 2):
            store = Store(Path(folder), 1 << 30, b"front", "run")
            store.add(bytes([number]), bytes([number]) * 5000)
            store.close()

forking = multiprocessing.get_context("fork")
together = forking.Barrier(3)
for first in (0, 1, 0):
    forking.Process(target=write, args=[first]).start()
"""


def test_trainers_share_a_new_folder_at_once(tmp_path):
    folders = [tmp_path / str(number) for number in range(10)]
    assert subprocess.check_output([sys.executable, "-c", WRITERS, *map(str, folders)], stderr=subprocess.STDOUT) == b""
    expected = {bytes([number]): bytes([number]) * 5000 for number in range(4)}
    for folder in folders:
        reader = store.Store(folder, 1 << 30, b"front", "run")
        assert reader.read(list(expected)) == expected
        reader.close()


def test_a_private_run_stores_nothing(tmp_path):
    device = Device(tmp_path, privacy={"clip": 1})
    assert "training.privacy" in device.opened_status()["reason"]
    assert not device.folder.exists()


@pytest.mark.parametrize("value", ["0", "2GB", "-1"])
def test_a_limit_of_nothing_or_of_no_number_turns_the_cache_off(tmp_path, monkeypatch, value):
    monkeypatch.setenv(LIMIT_VARIABLE, value)
    assert Device(tmp_path).opened_status()["reason"] == (
        "the cache's limit is 0 MB" if value == "0" else f"{LIMIT_VARIABLE} is {value!r}"
    )


@pytest.mark.parametrize(
    ("error", "reason"),
    [(NotCacheable("dropout", "Move it."), "dropout"), (KeyError(), "the model could not be split")],
)
def test_a_model_that_cannot_be_split_trains_whole(tmp_path, error, reason):
    def fail():
        raise error

    device = Device(tmp_path)
    device.learner.front = fail
    assert device.opened_status()["reason"].startswith(reason)


def test_a_model_with_no_backbone_says_nothing(tmp_path):
    device = Device(tmp_path, privacy={"clip": 1})
    device.learner.weights.manifest = [{"kind": "frozen", "shape": [3]}, {"kind": "trainable", "shape": [500, 500]}]
    assert device.opened_status() == {}


@pytest.mark.parametrize(
    ("compute", "is_apart"),
    [
        (lambda x: [x * 2], True),
        (lambda x: [x - x.mean(0)], False),
        (lambda x: [x + np.arange(len(x))[:, None]], False),
        (lambda x: [x.reshape(-1, 2)], False),
    ],
)
def test_a_front_that_mixes_examples_is_recognised(compute, is_apart):
    assert treats_examples_apart(compute, X[:4].astype("float32")) == is_apart

"""Once an example is training data or test data, it stays so, whatever happens to the files."""

import gzip
import itertools
import re
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from meadow.data.options import Reading
from meadow.data.prepare import prepare
from meadow.settings import Training
from meadow.trainer.batches import Examples
from tests.support import stored

CHANGES = ["append", "new file", "delete file", "delete start", "delete some", "rotate", "compress", "copy"]
changes = st.lists(st.tuples(st.sampled_from(CHANGES), st.integers(1, 150)), min_size=3, max_size=8)


class Logs:
    """Each row has a number of its own. Like a failure, the class `rare` ends what is written at one time."""

    def __init__(self, folder, seed):
        self.folder, self.random, self.numbers = folder, np.random.default_rng(seed), itertools.count()
        self.files = {}
        self.change("new file", 120)

    def rows(self, count):
        return [f"{next(self.numbers)},{'rare' if count - row <= 12 else 'usual'}" for row in range(count)]

    def change(self, kind, size):
        fresh = f"day{next(self.numbers)}/log.csv"
        name = self.random.choice(list(self.files)) if self.files else fresh
        rows = self.files.get(name, [])
        if kind == "append":
            rows += self.rows(size)
        elif kind == "new file":
            self.files[fresh] = self.rows(size)
        elif kind == "compress" and not name.endswith(".gz"):
            self.files[f"{name}.1.gz"] = self.files.pop(name)
        elif kind == "copy":
            self.files[fresh] = list(rows)
        elif kind == "rotate":
            self.files[fresh], self.files[name] = rows[:size], rows[size:]
        elif kind == "delete file":
            del self.files[name]
        elif kind.startswith("delete"):
            self.files[name] = (
                rows[size:] if kind == "delete start" else [r for r in rows if self.random.random() > 0.2]
            )
        if max(map(len, self.files.values()), default=0) < 20:
            self.files[fresh] = self.rows(40)

    def write(self):
        shutil.rmtree(self.folder, ignore_errors=True)
        for name, rows in self.files.items():
            (file := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            content = "\n".join(["n,label", *rows, ""]).encode()
            file.write_bytes(gzip.compress(content) if name.endswith(".gz") else content)


def split(path, scratch, remembers=True, **options):
    reading = Reading.of(Training(**options)).changed(image_shape=(2, 2, 1))
    return prepare(path, scratch / "cache", reading, sides=scratch / "sides.npy" if remembers else None)


def numbers_in(dataset):
    return [set((each := Examples(dataset.files(part))).x(each.rows).flat) for part in ("train", "test")]


@given(changes, st.sampled_from([None, 1, 3, 8]), st.sampled_from([1, 1, 2]), st.integers(0, 1000))
def test_no_row_changes_side_and_each_class_reaches_both_or_is_named(changes, window, stride, seed):
    with TemporaryDirectory() as name:
        logs, trained, tested = Logs(Path(name, "data"), seed), set(), set()
        for step in [changes[at : at + 2] for at in range(0, len(changes), 2)]:
            for change in step:
                logs.change(*change)
            logs.write()
            dataset = split(logs.folder, Path(name), window=window, stride=stride, seed=seed)
            train, test = numbers_in(dataset)
            trained, tested = trained | train, tested | test
            assert not trained & tested
            labels = [stored(dataset, part)[1] for part in ("train", "test")]
            for label in ("rare", "usual"):
                counts = [each.count(label) for each in labels]
                assert sum(counts) < 20 or all(counts) or re.search(f"{label}[^:]* has no", str(dataset.findings.notes))


@given(st.integers(0, 1000), st.sampled_from([None, 5]))
@settings(max_examples=20)
def test_without_the_record_appending_moves_no_row(seed, window):
    with TemporaryDirectory() as name:
        file, found = Path(name, "log.csv"), []
        for rows in (1500, 1501, 2200):
            file.write_text("\n".join(["n,label", *(f"{n},{n // 7 % 2}" for n in range(rows)), ""]))
            found.append(numbers_in(split(file, Path(name), remembers=False, window=window, seed=seed)))
        assert found[0][0] <= found[1][0] <= found[2][0] and found[0][1] <= found[1][1] <= found[2][1]
        assert 0.15 < len(found[2][1]) / 2200 < 0.28


@pytest.mark.parametrize("seed", range(10))
def test_a_class_that_only_ends_each_series_reaches_both_sides(tmp_path, seed):
    rows = [f"{unit},{unit * 1000 + left},{int(left < 15)}" for unit in range(2) for left in range(300, -1, -1)]
    (tmp_path / "d.csv").write_text("\n".join(["unit,n,label", *rows, ""]))
    dataset = split(
        tmp_path / "d.csv", tmp_path, window=10, seed=seed, partition={"scheme": "natural", "column": "unit"}
    )
    assert [set(stored(dataset, part)[1]) for part in ("train", "test")] == [{0, 1}] * 2
    assert not set.intersection(*numbers_in(dataset))


def test_a_table_of_few_distinct_rows_has_each_on_both_sides(tmp_path):
    (tmp_path / "d.csv").write_text("a,b,label\n" + "0,0,0\n0,1,1\n1,0,1\n1,1,0\n" * 200)
    dataset = split(tmp_path / "d.csv", tmp_path)
    assert [len(set(map(tuple, stored(dataset, part)[0]))) for part in ("train", "test")] == [4, 4]


def test_a_sensor_with_few_values_keeps_its_windows_and_their_sides_as_its_log_turns_over(tmp_path):
    values, sides = np.random.default_rng(0).integers(50, size=6000), {}
    for start in range(0, 4000, 700):
        (tmp_path / "d.csv").write_text("\n".join(["a,label", *(f"{v},{v % 2}" for v in values[start:][:2000]), ""]))
        dataset = split(tmp_path / "d.csv", tmp_path, window=16)
        assert sum(len(part.rows) for part in dataset.parts.values()) > 1600
        for name, part in dataset.parts.items():
            assert {sides.setdefault(start + end - back, name) for end in part.rows for back in range(16)} == {name}


@given(st.lists(st.tuples(st.integers(0, 59), st.sampled_from(["png", "bmp", None])), min_size=1, max_size=60))
@settings(max_examples=15)
def test_an_image_keeps_its_side_under_any_name_class_and_lossless_format(changes):
    with TemporaryDirectory() as name:
        folder, sides = Path(name, "data"), {}
        for step in range(3):
            for count, (shade, kind) in enumerate([(n, "png") for n in range(60, 70)] + changes[step::3]):
                (place := folder / "ab"[count % 2] / f"{step}-{count}-{shade}.{kind}").parent.mkdir(
                    parents=True, exist_ok=True
                )
                if kind:
                    Image.new("L", (2, 2), shade).save(place)
                for copy in () if kind else list(folder.glob(f"*/*-{shade}.*")):
                    copy.unlink()
            dataset = split(folder, Path(name))
            for part in dataset.parts:
                assert all(sides.setdefault(str(pixels), part) == part for pixels in stored(dataset, part)[0])


@given(st.integers(0, 1000))
@settings(max_examples=10)
def test_an_array_s_examples_keep_their_sides_in_any_order_and_type(seed):
    with TemporaryDirectory() as name:
        random, trained, tested = np.random.default_rng(seed), set(), set()
        for kind in ("float64", "int32", "float32"):
            chosen = random.permutation(100)[:60]
            np.savez(Path(name, "d.npz"), x=chosen.astype(kind), y=random.integers(2, size=60))
            train, test = numbers_in(split(Path(name, "d.npz"), Path(name), seed=seed))
            trained, tested = trained | train, tested | test
        assert tested and not trained & tested


def sides_by_time(dataset, window=None):
    """The label is the row's time, by which the test knows it."""
    return [
        {label - back for label in stored(dataset, part)[1] for back in range(window or 1)}
        for part in ("train", "test")
    ]


def coarse_log(times, header="ts,temp,label", idle=False):
    temps = np.random.default_rng(0).integers(30, size=5000) * (np.arange(5000) // 150 % 2 if idle else 1)
    return "\n".join([header, *(f"{1_700_000_000 + n},{temps[n]},{n}" for n in times), ""])


@pytest.mark.parametrize("header, ignored", [("ts,temp,label", []), ("n,temp,label", ["n"])])
def test_logs_of_a_coarse_sensor_that_overlap_share_no_row_between_the_sides(tmp_path, header, ignored):
    (folder := tmp_path / "data").mkdir()
    for name, times in (("mon.csv", range(2000)), ("tue.csv", range(333, 2500))):
        (folder / name).write_text(coarse_log(times, header))
    train, test = sides_by_time(split(folder, tmp_path, window=16, ignore=ignored), 16)
    assert len(test) > 300 and not train & test


@pytest.mark.parametrize("window, idle", [(None, False), (2, False), (16, True)])
def test_repeated_readings_keep_their_sides_by_their_times(tmp_path, window, idle):
    (folder := tmp_path / "data").mkdir()
    (folder / "log.csv").write_text(coarse_log(range(2000), idle=idle))
    before = sides_by_time(split(folder, tmp_path, window=window), window)
    for name, times in (("log.csv.1", range(777, 2000)), ("log.csv", range(2000, 3000))):
        (folder / name).write_text(coarse_log(times, idle=idle))
    after = sides_by_time(split(folder, tmp_path, window=window), window)
    assert not before[0] & after[1] and not before[1] & after[0]
    assert len(after[1] - before[1]) > 50


@pytest.mark.parametrize("old, new", [("N/A", "low"), ("error", "ok"), ("warmup", "{}"), ("", "low")])
def test_a_new_guess_about_a_column_moves_no_row(tmp_path, old, new):
    rows = [f"{n / 7},{old if n < 1000 else new.format(n)},{n}" for n in range(1100)]
    found = []
    for count in (1000, 1100):
        (tmp_path / "d.csv").write_text("\n".join(["a,state,label", *rows[:count], ""]))
        found.append(sides_by_time(split(tmp_path / "d.csv", tmp_path, remembers=False)))
    assert found[0][0] < found[1][0] and found[0][1] < found[1][1]

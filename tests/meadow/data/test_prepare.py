import gzip
import os
import shutil
import struct
from types import SimpleNamespace

import numpy as np
import pytest

from meadow.data.arrays import mapped
from meadow.data.prepare import UserLoader, within
from meadow.errors import InputError, MeadowError
from tests.support import wait_for

X = np.arange(40 * 6, dtype="uint8").reshape(40, 2, 3)
Y = np.arange(40, dtype="uint8") % 4


def arrays(dataset, name):
    part = dataset.parts[name]
    return mapped(part.x)[part.rows].tolist(), mapped(part.y)[part.rows].tolist()


def idx(array, code=0x08):
    return struct.pack(f"!HBB{array.ndim}I", 0, code, array.ndim, *array.shape) + array.tobytes()


def assert_is_the_split_data(dataset):
    assert arrays(dataset, "train") == (X[:30].tolist(), Y[:30].tolist())
    assert arrays(dataset, "test") == (X[30:].tolist(), Y[30:].tolist())


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("x_name", ["x", "X"])
@pytest.mark.parametrize("stored", [X, np.asfortranarray(X), X.astype(">f8")])
def test_an_npz_keeps_its_own_test_part(read, tmp_path, save, x_name, stored):
    parts = {f"{x_name}_train": stored[:30], "y_train": Y[:30], f"{x_name}_test": stored[30:], "y_test": Y[30:]}
    save(tmp_path / "d.npz", notes=np.array([None]), **parts)
    assert_is_the_split_data(read(tmp_path / "d.npz"))


def test_a_folder_with_one_npz_is_that_file(read, tmp_path):
    (folder := tmp_path / "my [data]").mkdir()
    np.savez(folder / "d.npz", x_train=X[:30], y_train=Y[:30], x_test=X[30:], y_test=Y[30:])
    (folder / "d.npz").rename(folder / "D.NPZ")
    (folder / "._D.NPZ").write_bytes(b"macOS")
    assert_is_the_split_data(read(folder))


@pytest.mark.parametrize(
    "pattern, test, pack",
    [
        ("{}-{}-idx{}-ubyte", "t10k", bytes),
        ("{}-{}-idx{}-ubyte.gz", "t10k", gzip.compress),
        ("{}-{}-idx{}-ubyte.gz", "t10k", bytes),
        ("{}-{}.idx{}-ubyte", "t10k", bytes),
        ("emnist-digits-{}-{}-idx{}-ubyte.gz", "test", gzip.compress),
    ],
)
def test_idx_files_are_read_by_folder_or_by_file(read, tmp_path, pattern, test, pack):
    (folder := tmp_path / "idx").mkdir()
    for part, rows in (("train", slice(30)), (test, slice(30, 40))):
        (folder / pattern.format(part, "images", 3)).write_bytes(pack(idx(X[rows])))
        (folder / pattern.format(part, "labels", 1)).write_bytes(pack(idx(Y[rows].astype(">i4"), 0x0C)))
    (folder / f"._{pattern.format('train', 'images', 3)}").write_bytes(b"macOS")
    assert_is_the_split_data(read(folder))
    assert_is_the_split_data(read(folder / pattern.format("train", "images", 3)))


@pytest.mark.parametrize(
    "images, labels, problem",
    [
        (idx(X)[:-1], idx(Y), "holds 239 bytes of data, but its header promises 240"),
        (gzip.compress(idx(X))[:-20], idx(Y), "cut short"),
        (b"<html>Not found</html>", idx(Y), "is not an IDX file"),
        (b"", idx(Y), "cut short"),
        (idx(X), None, "has no labels file beside it"),
        (idx(X), idx(Y[:39]), "x_train has 40 examples, but y_train has 39"),
    ],
)
def test_bad_idx_files_are_refused(read, tmp_path, images, labels, problem):
    (tmp_path / "train-images-idx3-ubyte").write_bytes(images)
    if labels:
        (tmp_path / "train-labels-idx1-ubyte").write_bytes(labels)
    with pytest.raises(InputError, match=problem):
        read(tmp_path)


@pytest.mark.parametrize(
    "content, problem",
    [
        ({"images": X, "labels": Y}, "holds the arrays images, labels"),
        ({"x_train": X, "y_train": Y, "x_test": X}, "holds the arrays x_test, x_train, y_train"),
        ({"x": X, "y": Y[:3]}, "x has 40 examples, but y has 3"),
        ({"x": X[:0], "y": Y[:0]}, "x holds no examples"),
        ({"x": X, "y": [b"caf\xe9"] * 40}, "y is not UTF-8 text"),
        ({"x": X, "y": 3}, "y holds no examples"),
        ({"x": X.astype(object), "y": Y}, "x holds Python objects"),
        ({"x": X.astype(str), "y": Y}, "x holds <U3 values"),
        ({"x": np.where(X == 100, np.nan, X), "y": Y}, r"x\[16\] holds NaN"),
        ({"x": X, "y": np.where(Y == 2, 1e300, Y)}, r"y\[2\] holds NaN or infinity"),
        ({"x_train": X, "y_train": Y, "x_test": X[:, :1], "y_test": Y}, r"x_test is uint8 \(1, 3\)"),
        ({"x_train": X, "y_train": Y, "x_test": X / 255, "y_test": Y}, "x_test is float64"),
    ],
)
def test_a_bad_npz_is_refused_by_name(read, tmp_path, content, problem):
    np.savez(tmp_path / "d.npz", **content)
    with pytest.raises(InputError, match=rf"d\.npz.*{problem}"):
        read(tmp_path / "d.npz")


def test_an_npz_cut_or_damaged_in_its_arrays_is_refused_or_read_right(read, tmp_path):
    path = tmp_path / "d.npz"
    np.savez_compressed(path, x_train=X[:30], y_train=Y[:30], x_test=X[30:], y_test=Y[30:])
    whole = path.read_bytes()  # the index at its end has no checksum
    for at in range(0, whole.index(b"PK\x01\x02"), 5):
        for seed, content in enumerate((whole[:at], whole[:at] + bytes([whole[at] ^ 0xFF]) + whole[at + 1 :])):
            path.write_bytes(content)
            try:
                dataset = read(path, seed=2 * at + seed)
            except InputError:
                continue
            assert_is_the_split_data(dataset)


def test_other_files_are_refused_with_what_is_read(read, tmp_path):
    (tmp_path / "d.dat").write_text("1 2")
    with pytest.raises(InputError, match="not data in a format") as error:
        read(tmp_path / "d.dat")
    assert "load_data" in error.value.hint


def test_without_a_test_part_a_seeded_random_one_is_held_out(read, tmp_path):
    np.savez(tmp_path / "d.npz", x=X, y=Y)
    first, other, again = (read(tmp_path / "d.npz", seed=seed).parts for seed in (0, 1, 0))
    assert 3 <= len(first["test"].rows) <= 13
    assert sorted([*first["train"].rows, *first["test"].rows]) == list(range(40))
    assert first["test"].rows.tolist() == again["test"].rows.tolist() != other["test"].rows.tolist()


@pytest.mark.parametrize(
    "examples, holdout, sizes", [(1, 0.2, (1, 0)), (2, 0.01, (1, 1)), (2, 0.99, (1, 1)), (5, 1, (0, 5))]
)
def test_tiny_data_keeps_something_to_train_on(read, tmp_path, examples, holdout, sizes):
    np.savez(tmp_path / "d.npz", x=X[:examples], y=Y[:examples])
    parts = read(tmp_path / "d.npz", holdout=holdout).parts
    assert (len(parts["train"].rows), len(parts["test"].rows)) == sizes


def test_a_file_is_decoded_again_only_when_it_changes(read, tmp_path):
    np.savez(tmp_path / "d.npz", x=X, y=Y)
    decoded = read(tmp_path / "d.npz").parts["train"].x
    written = decoded.stat().st_mtime_ns
    assert read(tmp_path / "d.npz").parts["train"].x.stat().st_mtime_ns == written
    np.savez(tmp_path / "d.npz", x=X[:10], y=Y[:10])
    assert sum(len(part.rows) for part in read(tmp_path / "d.npz").parts.values()) == 10
    assert not decoded.exists()


def test_load_data_runs_once_a_run(read, tmp_path):
    calls = []

    def decode(path, out):
        calls.append(path)
        np.save(out / "x", X)
        np.save(out / "y", Y)

    for run in ("a", "a", "b"):
        read(tmp_path, loader=UserLoader(run, decode))
    assert calls == [tmp_path, tmp_path]


def test_a_file_put_back_with_its_old_time_is_noticed(read, tmp_path):
    np.savez(path := tmp_path / "d.npz", x_train=X, y_train=Y, x_test=X, y_test=Y)
    before = path.stat()
    read(path)
    wait_for(lambda: path.touch() or path.stat().st_ctime_ns != before.st_ctime_ns)
    np.savez(path, x_train=X, y_train=Y + 1, x_test=X, y_test=Y)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert arrays(read(path), "train")[1] == (Y + 1).tolist()


def test_the_disk_is_checked_first_and_nothing_is_left(read, tmp_path, monkeypatch):
    np.savez(tmp_path / "d.npz", x=X, y=Y)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1_000_000))
    with pytest.raises(MeadowError, match="needs 50 MB, and 1 MB are free"):
        read(tmp_path / "d.npz")
    assert not list(tmp_path.glob(".cache/*/*"))


def test_preparing_has_a_limit_of_its_own(read, tmp_path):
    np.savez(tmp_path / "d.npz", x=X, y=Y)
    with pytest.raises(MeadowError, match="took over 0 s") as error:
        read(tmp_path / "d.npz", on_progress=within(0, print))
    assert "prepare_limit" in error.value.hint


def test_too_many_examples_are_refused_from_the_header(read, tmp_path):
    (tmp_path / "train-images-idx3-ubyte").write_bytes(struct.pack("!HBB3I", 0, 8, 3, 30_000_000, 2, 2))
    (tmp_path / "train-labels-idx1-ubyte").write_bytes(idx(Y))
    with pytest.raises(InputError, match="30,000,000 examples or more, and Meadow takes 20,000,000"):
        read(tmp_path)

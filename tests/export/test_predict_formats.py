"""`predict` reads each format that training reads, with or without labels, and names each example."""

import gzip
import json
import shutil
import struct

import h5py
import keras
import numpy as np
import pytest

from tests.export.training import train_in

X = np.random.RandomState(0).randint(0, 256, (5, 4, 3), "uint8")
TASK = """
import numpy as np, tensorflow as tf

def load_data(path):
    rows = np.load({path})["x"] if {path}.endswith(".npz") else np.loadtxt({path})
    return rows[:, :2] / 10, rows[:, 2].astype(int)

def build_model():
    return tf.keras.Sequential([tf.keras.Input((2,)), tf.keras.layers.Dense(2, activation="softmax")])
"""


@pytest.fixture(scope="module")
def pixels(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pixels")
    np.savez(folder / "d.npz", x=np.random.RandomState(1).randint(0, 256, (40, 4, 3), "uint8"), y=np.arange(40) % 2)
    return train_in(folder, data="d.npz", model="logistic", rounds=1)


def hdf5(path, arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)


def idx(path, x):
    path.write_bytes(gzip.compress(struct.pack("!HBB3I", 0, 8, 3, *x.shape) + x.tobytes()))


def leaf(path, users):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps({"user_data": {name: {"x": x.tolist()} for name, x in users.items()}}))


@pytest.mark.parametrize(
    "write, first, last",
    [
        (lambda at: np.savez(at / "d.npz", X_train=X[:3], y_train=[0] * 3, X_test=X[3:]), "X_train[0]", ":X_test[1]"),
        (lambda at: np.savez(at / "d.npz", x=X), "d.npz[0]", "d.npz[4]"),
        (lambda at: hdf5(at / "d.h5", {"images": X, "labels": [0] * 5}), "d.h5:images[0]", "d.h5:images[4]"),
        (lambda at: hdf5(at / "d.h5", {"train/x": X[:3], "test/x": X[3:]}), ":train/x[0]", ":test/x[1]"),
        (lambda at: hdf5(at / "d.h5", {"examples/a/x": X[:1], "examples/b/x": X[1:]}), "/a/x[0]", "/b/x[3]"),
        (lambda at: idx(at / "t10k-images-idx3-ubyte.gz", X), "ubyte.gz[0]", "ubyte.gz[4]"),
        (lambda at: leaf(at / "test/all.json", {"ann": X[:2], "bo": X[2:]}), "all.json:ann[0]", "all.json:bo[2]"),
    ],
)
def test_a_data_set_gives_what_keras_does_as_a_file_or_as_a_folder(fleet, pixels, tmp_path, write, first, last):
    write(tmp_path)
    file = next(each for each in tmp_path.rglob("*") if each.is_file())
    (tmp_path / "README").write_text("About this data")
    expected = keras.models.load_model(pixels.model)(X / 255)
    for path in (file, tmp_path):
        found = fleet("predict", pixels.path, path, "--json")["predictions"]
        np.testing.assert_allclose([each["output"] for each in found], expected, atol=1e-5)
        assert found[0]["input"].endswith(first) and found[-1]["input"].endswith(last)


def test_arrays_that_do_not_fit_are_explained(fleet, pixels, tmp_path):
    def said(status, **arrays):
        np.savez(tmp_path / "d.npz", **arrays)
        return " ".join(fleet("predict", pixels.path, tmp_path / "d.npz", status=status).split())

    assert "it holds the arrays photos" in said(2, photos=X)
    assert "it has the shape (5, 3, 4)" in said(2, x_test=X.reshape(5, 3, 4))
    assert "x_test[1] cannot be used: it holds NaN" in said(2, x_test=[X[0], X[1] * np.nan])
    assert "no value above 1, but should reach 255" in said(0, x=X / 255)


def test_a_share_of_a_table_gives_what_its_rows_do(fleet, sensors, tmp_path):
    from meadow.data.prepare import prepare
    from meadow.data.share_files import write_share
    from meadow.runs.origin import reading_of

    log = sensors.path.parent / "data/west.csv"
    write_share(dataset := prepare(log, tmp_path / "cache", reading_of(sensors)), log, tmp_path / "share")
    of_log, of_share = (fleet("predict", sensors.path, at, "--json")["predictions"] for at in (log, tmp_path / "share"))
    rows = np.concatenate([part.rows for part in dataset.parts.values()])
    np.testing.assert_allclose([e["output"] for e in of_share], [of_log[row - 7]["output"] for row in rows], atol=1e-5)


def test_text_in_leaf_and_in_tffs_snippets_is_read_as_lines_are(fleet, tmp_path):
    hdf5(tmp_path / "d.h5", {f"examples/{name}/snippets": [b"to be or not to be " * 3] for name in "ab"})
    (tmp_path / "task.py").write_text(
        "import tensorflow as tf\n"
        "def build_model(schema):\n"
        "    layers = tf.keras.layers\n"
        "    stack = [layers.Embedding(9, 2), layers.Flatten(), layers.Dense(len(schema['classes']), 'softmax')]\n"
        "    return tf.keras.Sequential([tf.keras.Input(schema['input_shape']), *stack])\n"
    )
    run = train_in(tmp_path, data="d.h5", model="task.py", window=4, rounds=1)
    (tmp_path / "lines.txt").write_text("to be\n")
    leaf(tmp_path / "leaf.json", {"ann": np.array(["to be", "TO BE"])})
    paths = (tmp_path / name for name in ("lines.txt", "leaf.json", "d.h5"))
    document = fleet("predict", run.path, *paths, "--json")
    found = {each["input"].removeprefix(f"{tmp_path}/"): each["output"] for each in document["predictions"]}
    np.testing.assert_allclose(
        [found["leaf.json:ann[0]"], found["d.h5:examples/b/snippets[0][:5]"]], [found["lines.txt:1"]] * 2, atol=1e-6
    )
    assert "ann[1]: the model does not know" in document["findings"]["named"][0]


def loading(tmp_path, path="path"):
    rows = np.c_[np.random.RandomState(0).rand(40, 2) * 10, np.arange(40) % 2]
    np.savetxt(tmp_path / "rows.dat", rows)
    np.save(tmp_path / "ready.npy", rows[:3, :2] / 10)
    (tmp_path / "task.py").write_text(TASK.format(path=path))
    run = train_in(tmp_path, data="rows.dat", model="task.py", rounds=1)
    return run, rows, keras.models.load_model(run.model)(rows[:, :2] / 10)


def test_a_run_reads_with_its_load_data_and_a_lone_model_says_that_it_cannot(fleet, tmp_path):
    run, rows, expected = loading(tmp_path)
    np.savez(tmp_path / "rows.npz", x=rows)
    for name in ("rows.dat", "rows.npz"):
        found = fleet("predict", run.path, tmp_path / name, "--json")["predictions"]
        np.testing.assert_allclose([each["output"] for each in found], expected, atol=1e-5)
        assert found[-1]["input"].endswith(f"{name}[39]")
    lone = shutil.copy(run.model, tmp_path / "lone.keras")
    np.savez(tmp_path / "raw.npz", x_train=rows[:, :2])
    for name in ("rows.dat", "raw.npz"):
        assert "has no code" in fleet("predict", lone, tmp_path / name, "--json", status=2)["error"]["message"]
    for model in (run.path, lone):
        document = fleet("predict", model, tmp_path / "ready.npy", "--json")
        np.testing.assert_allclose([each["output"] for each in document["predictions"]], expected[:3], atol=1e-5)
        assert "The inputs were used as they are" in document["findings"]["notes"][0]


def test_a_load_data_that_ignores_its_path_never_stands_in_for_the_named_file(fleet, tmp_path):
    run, _, _ = loading(tmp_path, repr(str(tmp_path / "rows.dat")))
    assert len(fleet("predict", run.path, tmp_path / "ready.npy", "--json")["predictions"]) == 3

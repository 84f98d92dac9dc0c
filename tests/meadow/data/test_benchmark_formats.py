"""HDF5, and the files of LEAF, FedML and TensorFlow Federated."""

import json

import h5py
import numpy as np
import pytest

from meadow.data.description import describe
from meadow.data.partition import each_user
from meadow.errors import InputError
from tests.support import stored

X, Y = np.arange(12, dtype="float32").reshape(6, 2), np.arange(6) % 2


def hdf5(path, arrays):
    with h5py.File(path, "w") as file:
        for name, array in arrays.items():
            file[name] = array
    return path


def leaf(path, encoding="utf-8", **users):
    path.parent.mkdir(parents=True, exist_ok=True)
    data = {user: {"x": x, "y": y} for user, (x, y) in users.items()}
    path.write_text(json.dumps({"users": list(users), "user_data": data}), encoding)
    return path


def by_user(dataset):
    return {user: stored(share) for user, share in each_user(dataset).items()}


@pytest.mark.parametrize("form", ["{part}/{name}", "{name}_{part}", "{part}_{name}"])
@pytest.mark.parametrize(
    "x, y, options", [("X", "y", {}), ("data", "label", {}), ("a", "b", {"inputs": ["a"], "label": "b"})]
)
def test_hdf5_arrays_are_found_by_name_and_part(read, tmp_path, form, x, y, options):
    parts = {"train": slice(4), "test": slice(4, 6)}
    arrays = {form.format(part=p, name=name): a[rows] for p, rows in parts.items() for name, a in ((x, X), (y, Y))}
    dataset = read(hdf5(tmp_path / "d.H5", arrays), **options)
    assert stored(dataset, "train") == (X[:4].tolist(), Y[:4].tolist())
    assert stored(dataset, "test") == (X[4:].tolist(), Y[4:].tolist())


def test_hdf5_test_arrays_are_used_or_named(read, tmp_path):
    dataset = read(hdf5(tmp_path / "a.h5", {"x": X, "y": Y, "x_test": X[:1], "y_test": Y[:1]}))
    assert (stored(dataset, "test"), dataset.findings.notes) == (([[0, 1]], [0]), [])
    path = hdf5(tmp_path / "b.h5", {"examples/x": X, "examples/y": Y, "test_set_x": X})
    assert "test_set_x were not read" in read(path, inputs=["examples/x"], label="examples/y").findings.notes[0]


def test_hdf5_can_have_several_inputs_and_text_labels(read, tmp_path):
    arrays = {"cam": np.zeros((6, 3, 3), "uint8"), "imu": X.astype(">f8"), "label": [b"a", "é".encode()] * 3}
    described = describe(read(hdf5(tmp_path / "d.hdf5", arrays), inputs=["cam", "imu"]), "auto")
    assert [(each.name, each.shape, each.eight_bit_images) for each in described.inputs] == [
        ("cam", [3, 3, 1], True),
        ("imu", [2], False),
    ]
    assert described.labels == [("a", 3), ("é", 3)]


@pytest.mark.parametrize(
    "arrays, problem",
    [
        ({"a": X, "b": Y}, "holds the arrays a, b, and Meadow does not find its input"),
        ({"x": X, "y": Y[:2]}, "/x has 6, /y has 2"),
        ({"x": X * np.nan, "y": Y}, "holds NaN"),
        ({"x": np.zeros(6, "i4,f4"), "y": Y}, "holds records"),
    ],
)
def test_a_bad_hdf5_file_is_refused(read, tmp_path, arrays, problem):
    with pytest.raises(InputError, match=problem):
        read(hdf5(tmp_path / "d.h5", arrays))


def test_an_hdf5_file_that_was_cut_is_refused(read, tmp_path):
    path = hdf5(tmp_path / "d.h5", {"x": X, "y": Y})
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match="not a whole HDF5 file"):
        read(path)


def test_tff_clients_are_users(read, tmp_path):
    (folder := tmp_path / "emnist").mkdir()
    for part, users in (("train", {"f1": [0, 1], "f2": [2]}), ("test", {"f2": [3]})):
        arrays = {
            f"examples/{u}/{name}": a[rows] for u, rows in users.items() for name, a in (("pixels", X), ("label", Y))
        }
        hdf5(folder / f"fed_emnist_{part}.h5", arrays)
    assert by_user(read(folder)) == {"f1": ([[0, 1], [2, 3]], [0, 1]), "f2": ([[4, 5], [6, 7]], [0, 1])}


def test_tff_snippets_teach_the_next_character(read, tmp_path):
    dataset = read(hdf5(tmp_path / "d.h5", {"examples/LEAR/snippets": [b"No, no", b""]}), window=3)
    assert stored(dataset) == (["N", "No", "No,", "o, ", ", n"], list("o, no"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_leaf_folders_keep_their_users_and_parts(read, tmp_path, encoding):
    leaf(tmp_path / "d/train/all_data_0.json", encoding, a=([[0, 1]], [1]))
    leaf(tmp_path / "d/train/all_data_1.json", b=([[0.5, 1]], [2.0]), c=([], []))
    leaf(tmp_path / "d/test/all_data_0.json", a=([[7, 7]], [0]))
    dataset = read(tmp_path / "d")
    assert by_user(dataset) == {"a": ([[0, 1], [7, 7]], [1, 0]), "b": ([[0.5, 1]], [2])}
    assert stored(dataset, "test")[1] == [0]
    assert dataset.findings.notes == ["user 2 has no examples in train/all_data_1.json"]


def test_leaf_text_has_characters_and_a_length(read, tmp_path):
    path = leaf(tmp_path / "d.json", a=(["ab"], [" "]), b=([["1", "Mon", "NO_QUERY", "b", "cé a"]], ["b"]))
    described = describe(read(path), "auto")
    assert (described.characters, described.input_shape, described.labels) == (" abcé", [4], [(" ", 1), ("b", 1)])


def test_every_user_keeps_something_to_train_on(read, tmp_path):
    users = {f"u{size}": ([[0]] * size, [0] * size) for size in (1, 2, 10)}
    shares = each_user(read(leaf(tmp_path / "d.json", **users))).values()
    assert [[len(part.rows) for part in share.parts.values()] for share in shares] == [[1, 0], [2, 0], [10, 0]]


@pytest.mark.parametrize(
    "second, problem",
    [
        (([[1, 2, 3]], [0]), r"user 2: the inputs are numbers of shape \(3,\), where those before are .*\(2,\)"),
        (([[1, 2], [1]], [0, 0]), "user 2: the examples in x differ in shape"),
        (([[1, 2]], [0, 1]), "user 2 has 1 inputs, but 2 targets"),
        (([[1, None]], [0]), "user 2: x is neither all numbers"),
        (([[1, float("nan")]], [0]), "not valid JSON"),
        ((["1.jpg"], [0]), "x names image files"),
    ],
)
def test_a_bad_leaf_file_is_refused(read, tmp_path, second, problem):
    with pytest.raises(InputError, match=problem):
        read(leaf(tmp_path / "d.json", a=([[1, 2]], [0]), b=second))


DAMAGE = {
    "cut": lambda content: content[: len(content) // 3],
    "empty": lambda content: b"",
    "zeros": lambda content: bytes(len(content)),
}


def write_days(folder, suffix):
    folder.mkdir()
    for day in range(3):
        x, path = X + 100 * day, folder / f"day{day}{suffix}"
        hdf5(path, {"x": x, "y": Y}) if suffix == ".h5" else leaf(path, **{f"u{day}": (x.tolist(), Y.tolist())})
    return sorted(folder.iterdir())


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("suffix", [".h5", ".json"])
def test_a_damaged_file_costs_only_itself_unless_most_are_damaged(read, tmp_path, suffix, damage):
    first, second, _ = write_days(tmp_path / "d", suffix)
    first.write_bytes(DAMAGE[damage](first.read_bytes()))
    dataset = read(tmp_path / "d", holdout=0)
    assert stored(dataset, "train") == ([*(X + 100).tolist(), *(X + 200).tolist()], [*Y, *Y])
    assert [each.split(": ")[0] for each in dataset.findings.named] == [first.name]
    assert first.name not in dataset.overview.files["both"].names
    second.write_bytes(first.read_bytes())
    with pytest.raises(InputError, match=first.name):
        read(tmp_path / "d")


@pytest.mark.parametrize("arrays", [{}, {"x": X}, {"x": X, "y": Y[:5]}])
def test_an_hdf5_file_that_its_logger_did_not_finish_is_left_out(read, tmp_path, arrays):
    hdf5(write_days(tmp_path / "d", ".h5")[2], arrays)
    dataset = read(tmp_path / "d", holdout=0)
    assert stored(dataset, "train")[0] == [*X.tolist(), *(X + 100).tolist()]
    assert dataset.findings.named[0].startswith("day2.h5: it h")


def test_an_hdf5_file_with_a_damaged_chunk_is_left_out(read, tmp_path):
    path = write_days(tmp_path / "d", ".h5")[2]
    with h5py.File(path, "w") as file:
        file["y"], chunk = Y, file.create_dataset("x", data=X, compression="gzip").id.get_chunk_info(0)
    with path.open("r+b") as stream:
        stream.seek(chunk.byte_offset)
        stream.write(bytes(chunk.size))
    dataset = read(tmp_path / "d", holdout=0)
    assert stored(dataset, "train")[0] == [*X.tolist(), *(X + 100).tolist()]
    assert dataset.findings.named[0].startswith("day2.h5: it is not a whole HDF5 file")


def test_a_leaf_file_that_was_cut_keeps_its_whole_users(read, tmp_path):
    path = leaf(write_days(tmp_path / "d", ".json")[2], early=([[7, 7]] * 2, [0, 1]), late=([[8, 8]], [0]))
    path.write_bytes(path.read_bytes()[:-12])
    dataset = read(tmp_path / "d")
    assert list(by_user(dataset)) == ["u0", "u1", "early"]
    assert dataset.findings.named[0].startswith("day2.json, after 2 examples: it is not valid JSON after user 1")

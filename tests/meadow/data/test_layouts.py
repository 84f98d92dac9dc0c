"""Data without labels, data by user, data for object detection, and settings that a format cannot follow."""

import json
import struct
from itertools import chain

import h5py
import numpy as np
import pytest

from meadow.data.partition import each_user
from meadow.data.prepare import UserLoader
from meadow.data.share_files import write_share
from meadow.errors import InputError
from tests.support import save_image, stored

DOT = {"image_shape": (1, 1, 3)}
ANOMALIES = {"target": "anomalies"}
X = np.arange(8.0).reshape(4, 2)
BOX = "0 0.5 0.5 0.25 0.25\n"
VOC = "<annotation><object><bndbox><xmin>1</xmin></bndbox></object></annotation>"
COCO = json.dumps({"images": [{"file_name": "1.png"}], "annotations": [{"bbox": [0, 0, 1, 1]}]})


@pytest.fixture
def make(tmp_path):
    def run(images="", texts=()):
        for number, name in enumerate(images.split()):
            save_image(tmp_path / "data" / f"{name}.png", (number, 0, 0))
        for name, text in dict(texts).items():
            (file := tmp_path / "data" / name).parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text)
        return tmp_path / "data"

    return run


def save_arrays(file, **arrays):
    file.parent.mkdir(parents=True, exist_ok=True)
    if file.suffix == ".npz":
        np.savez(file, **arrays)
    else:
        with h5py.File(file, "w") as root:
            root.update(arrays)
    return file


def loader_of(**arrays):
    return UserLoader("key", lambda _, out: [np.save(out / name, array) for name, array in arrays.items()])


def labels(dataset):
    return stored(dataset, "train")[1], stored(dataset, "test")[1]


def by_user(dataset):
    return {user.split(".")[0]: sorted(chain(*labels(share))) for user, share in each_user(dataset).items()}


def said(dataset):
    return "\n".join(dataset.findings.lines())


@pytest.mark.parametrize(
    "images, expected",
    [
        ("1 2", [-1, -1]),
        ("2026-05-01/1 2026-05-02/1 3", [-1, -1, -1]),
        ("dent/1 OK/1 unlabeled/1", [0, 1, -1]),
        ("def_front/1 ok_front/1", [1, 0]),
        ("no_defect/1 not_ok/1", [0, 1]),
        ("cam1/good/1 cam1/scratch/1 cam2/may/1", [0, 1, -1]),
    ],
)
def test_folders_label_anomalies_only_by_their_names(read, make, images, expected):
    assert stored(read(make(images), **DOT, **ANOMALIES))[1] == expected


def test_mvtecs_layout(read, make):
    folder = make("train/good/1 test/good/1 test/scratch/1 ground_truth/scratch/1_mask", {"readme.txt": "Bottles"})
    dataset = read(folder, **DOT, **ANOMALIES)
    assert (labels(dataset), "Warning" in said(dataset)) == (([0], [0, 1]), False)


def test_a_normal_folder_labels_its_own_part_alone(read, make):
    assert labels(read(make("train/may/1 test/good/1 test/dent/1"), **DOT, **ANOMALIES)) == ([-1], [1, 0])


def test_anomalies_among_the_training_examples_are_warned_of(read, make):
    dataset = read(make("train/good/1 train/dent/1 test/good/1"), **DOT, **ANOMALIES)
    assert "Warning: 1 of the 2 training examples are labelled anomalies" in said(dataset)


def test_a_plot_does_not_hide_a_log_and_a_list_does_not_hide_images(read, make):
    folder = make("plot", {"log.csv": "a,b\n" + "".join(f"{row},{row % 7}.5\n" for row in range(30))})
    assert read(folder, **DOT, **ANOMALIES).layout.columns
    assert "log.csv was not read" in said(read(make(" ".join(map(str, range(20)))), **DOT, **ANOMALIES))


@pytest.mark.parametrize("name", ["a.npz", "a.h5", "load_data"])
@pytest.mark.parametrize("given, expected", [({}, [-1] * 4), ({"y_test": X[:, :1] > 3}, [0, 0, 1, 1])])
def test_arrays_need_no_labels(read, tmp_path, name, given, expected):
    arrays = {"x_train": X, "x_test": X + 1, **given}
    dataset = read(
        save_arrays(tmp_path / name, **arrays), loader_of(**arrays) if "." not in name else None, **ANOMALIES
    )
    assert labels(dataset) == ([-1] * 4, expected)
    assert np.load(dataset.parts["test"].y).dtype == np.float32


def test_an_autoencoders_targets_are_no_labels(read, tmp_path):
    assert stored(read(tmp_path, loader_of(x=X, y=X), **ANOMALIES))[1] == [-1] * 4


def test_idx_needs_no_labels(read, tmp_path):
    (file := tmp_path / "train-images-idx3-ubyte").write_bytes(struct.pack("!4I", 0x803, 2, 1, 1) + b"\1\2")
    assert stored(read(file, **ANOMALIES)) == ([[[1]], [[2]]], [-1, -1])


@pytest.mark.parametrize(
    "y, problem",
    [([0, 1, 2, 1], "other than 0 and 1"), (list("abab"), "other than"), ([1, -1, 1, 1], "-1 and 1"), (X + 1, "shape")],
)
def test_labels_of_anomalies_are_0_or_1(read, tmp_path, y, problem):
    with pytest.raises(InputError, match=problem):
        read(save_arrays(tmp_path / "a.npz", x=X, y=y), **ANOMALIES)


@pytest.mark.parametrize(
    "images",
    [
        "ann/cat/1 ann/dog/1 bob/cat/1",
        "train/ann/cat/1 test/ann/dog/1 train/bob/cat/1",
        "ann/train/cat/1 ann/test/dog/1 bob/train/cat/1",
    ],
)
def test_an_outer_folder_is_a_user(read, make, images):
    assert by_user(read(make(images), **DOT, user_by="folder")) == {"ann": ["cat", "dog"], "bob": ["cat"]}


def test_on_a_device_the_outer_folders_stay_classes(read, make):
    dataset = read(make("cat/1 dog/1"), **DOT, user_by="folder")
    assert (dataset.users, stored(dataset)[1]) == ([], ["cat", "dog"])
    with pytest.raises(InputError, match="2 files as USER/CLASS/FILE, and 2 as CLASS/FILE"):
        read(make("ann/cat/1 ann/dog/1"), **DOT, user_by="folder")


@pytest.mark.parametrize(
    "images, users", [("a/1 b/1", {"a": [-1], "b": [-1]}), ("a/ok/1 a/dent/1", {"a": [0, 1]}), ("ok/1 dent/1", {})]
)
def test_users_of_anomalies(read, make, images, users):
    assert by_user(read(make(images), **DOT, **ANOMALIES, user_by="folder")) == users


@pytest.mark.parametrize(
    "images, options",
    [
        ("ann/cat/1 ann/dog/1 bob/cat/1", {"user_by": "folder"}),
        ("ann/train/cat/1 ann/test/dog/1 bob/train/cat/1", {"user_by": "folder"}),
        ("train/1 train/may/1 test/good/1 test/dent/1", ANOMALIES),
    ],
)
def test_a_share_keeps_its_labels_without_the_partition_setting(read, make, tmp_path, images, options):
    whole = read(folder := make(images), **DOT, **options)
    write_share(whole, folder, tmp_path / "share")
    share = read(tmp_path / "share", **DOT, **options | {"user_by": None})
    assert list(map(sorted, labels(share))) == list(map(sorted, labels(whole)))


def test_users_that_are_taken_for_classes_are_warned_of(read, make):
    dataset = read(make("ann/cat/1 ann/dog/1 bob/cat/1"), **DOT)
    assert "partition: {scheme: natural, by: folder}" in said(dataset)


@pytest.mark.parametrize("suffix", [".npz", ".h5"])
@pytest.mark.parametrize(
    "by, names, tested",
    [
        ("file", "ann bob", False),
        ("folder", "ann/1 ann/2 bob/1", False),
        ("file", "train/ann test/ann train/bob", True),
        ("file", "ann_train ann_test bob_train", True),
        ("folder", "ann/train ann/test bob/train", True),
    ],
)
def test_a_file_or_a_folder_of_arrays_is_a_user(read, tmp_path, suffix, by, names, tested):
    for number, name in enumerate(names.split()):
        save_arrays(tmp_path / "data" / (name + suffix), x=X + 10 * number, y=[int("bob" in name)] * 4)
    dataset = read(tmp_path / "data", user_by=by)
    assert by_user(dataset) == {"ann": [0] * 4 * names.count("ann"), "bob": [1] * 4}
    assert ("1 user(s) have no test part" in said(dataset)) == tested
    assert not tested or stored(dataset, "test")[0] == (X + 10).tolist()


def test_one_users_damaged_file_is_left_out(read, tmp_path):
    for name in ("ann", "bob", "cy"):
        file = save_arrays(tmp_path / f"data/{name}.npz", x_train=X, y_train=[0] * 4, x_test=X + 1, y_test=[1] * 4)
    file.write_bytes(file.read_bytes()[:99])
    dataset = read(file.parent, user_by="file")
    assert (dataset.users, labels(dataset)) == (["ann.npz", "bob.npz"], ([0] * 8, [1] * 8))
    assert "cy.npz: it is not a whole NPZ file" in said(dataset)


def test_several_hdf5_labels_are_fields_of_y(read, tmp_path):
    file = save_arrays(tmp_path / "a.h5", x=X, load=X[:, 0], state=[b"on", b"off"] * 2)
    y = np.load(read(file, label="state", labels=("state", "Load")).parts["train"].y)
    assert (y.dtype.names, y[1].tolist()) == (("state", "Load"), ("off", 2.0))
    with pytest.raises(InputError, match="does not find state, heat"):
        read(file, label="state", labels=("state", "heat"))


@pytest.mark.parametrize(
    "setting, refused_by",
    [
        ({"horizon": 2}, "images a.npz a.h5 a.json load_data"),
        ({"label": "a", "labels": ("a", "b")}, "images a.npz a.json load_data"),
        ({"user_by": "file"}, "images a.json load_data"),
    ],
)
def test_a_setting_that_cannot_apply_is_refused(read, make, tmp_path, setting, refused_by):
    (tmp_path / "a.json").write_text('{"user_data": {"ann": {"x": [[1]], "y": [0]}}}')
    paths = {name: save_arrays(tmp_path / name, x=X, y=[0, 1] * 2) for name in ("a.npz", "a.h5")}
    paths |= {"images": make("cat/1 dog/1"), "a.json": tmp_path / "a.json", "load_data": tmp_path}
    for name in refused_by.split():
        with pytest.raises(InputError, match="does not apply"):
            read(paths[name], loader_of(x=X, y=X) if name == "load_data" else None, **DOT, **setting)


@pytest.mark.parametrize(
    "images, texts, layout",
    [
        ("images/1 images/2", {"labels/1.txt": "", "labels/2.txt": BOX, "classes.txt": "cat"}, "YOLO"),
        ("images/train/1 images/val/2", {"labels/train/1.txt": BOX, "labels/val/2.txt": BOX}, "YOLO"),
        ("train/images/1 valid/images/2", {"train/labels/1.txt": BOX, "README.roboflow.txt": "Hi"}, "YOLO"),
        ("images/train/1 images/val/2", {"data.yaml": "train: images/train\nnames: [cat]"}, "YOLO"),
        ("site1/images/1 site2/images/2", {"site1/labels/1.txt": BOX, "site2/labels/2.txt": BOX}, "YOLO"),
        ("obj_train_data/1 obj_train_data/2", {f"obj_train_data/{n}.txt": BOX for n in "12"}, "YOLO"),
        ("1 2", {"1.txt": BOX * 20, "2.txt": BOX * 20}, "YOLO"),
        ("images/1 runs/1 samples/1", {"labels/1.txt": BOX}, "YOLO"),
        ("JPEGImages/1 SegmentationClass/1", {"Annotations/1.xml": VOC}, "Pascal VOC"),
        (
            "VOC2007/JPEGImages/1 VOC2012/JPEGImages/1",
            {f"VOC20{n}/Annotations/1.xml": VOC for n in ("07", "12")},
            "VOC",
        ),
        ("train/1 test/2", {"train/1.xml": VOC}, "Pascal VOC"),
        ("train2017/1 val2017/2 test2017/3", {"annotations/instances_val2017.json": COCO}, "COCO"),
        ("train/1 valid/2", {f"{part}/_annotations.coco.json": COCO for part in ("train", "valid")}, "COCO"),
        ("train/1", {"train/_annotations.csv": "filename,class,xmin,ymin,xmax,ymax\n1.png,cat,0,0,1,1"}, "CSV"),
    ],
)
def test_detection_data_is_explained(read, make, images, texts, layout):
    with pytest.raises(InputError, match=f"object detection .*{layout}") as refusal:
        read(folder := make(images, texts), **DOT)
    assert "crop each box" in refusal.value.hint
    assert set(stored(read(folder, **DOT, **ANOMALIES))[1]) == {-1}


@pytest.mark.parametrize("inner", ["images", "data.yaml"])
def test_a_path_within_detection_data_is_explained(read, make, inner):
    texts = {"data.yaml": "train: images/train\nnames: [cat]", "labels/train/1.txt": BOX, "labels/val/2.txt": BOX}
    with pytest.raises(InputError, match="object detection"):
        read(make("images/train/1 images/val/2", texts) / inner, **DOT)


@pytest.mark.parametrize(
    "images, texts",
    [
        ("cat/1 dog/1", {"cat/1.txt": BOX, "dog/1.txt": BOX, "cat/1.xml": VOC}),
        ("cat/1 cat/2", {"cat/1.txt": "a cat on a mat", "cat/2.txt": "2", "notes.txt": BOX}),
        ("images/1 labels/1", {"labels/1.txt": "a label on a bottle"}),
    ],
)
def test_class_folders_with_other_files_are_read(read, make, images, texts):
    assert stored(read(make(images, texts), **DOT))[1] == [name.split("/")[0] for name in images.split()]

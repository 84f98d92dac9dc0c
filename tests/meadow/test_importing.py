"""The parts of `fleet import` that need no framework: its files, its matching and its diagnoses."""

import json
import struct
from pathlib import Path

import numpy as np
import pytest

from fleet.results.import_map import read_map
from meadow.data.schema import Schema
from meadow.errors import InputError
from meadow.importing.causes import likely_cause
from meadow.importing.comparison import Compared, Trace, difference
from meadow.importing.conversion import remarks, tensors_for
from meadow.importing.differences import differences
from meadow.importing.files import read_weights
from meadow.importing.layer_map import LayerMap
from meadow.importing.layers import BATCH_NORM, CONVOLUTION, DENSE, PYTORCH, ModelLayer, Window
from meadow.importing.matching import match
from meadow.importing.sample import read_sample
from meadow.importing.source import source_layers


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def dense(name, outputs=2, **fields):
    return ModelLayer(name, "Dense", DENSE, {"weight": [outputs, 2], "bias": [outputs]}, **fields)


def sources(*names, **tensors):
    tensors = tensors or {"weight": np.ones((2, 2)), "bias": np.ones(2)}
    return source_layers({f"{name}.{role}": each for name in names for role, each in tensors.items()}, Path("file"))


def read(name):
    return source_layers(read_weights(Path(name), None), Path(name))


def pairs(matching):
    return [(pair.layer.name, pair.source.name, pair.matched_by) for pair in matching.pairs]


def test_bfloat16_is_read_without_a_framework():
    header = json.dumps({"module.fc.weight": {"dtype": "BF16", "shape": [1, 2], "data_offsets": [0, 4]}}).encode()
    Path("file").write_bytes(struct.pack("<Q", len(header)) + header + bytes.fromhex("c03f00c0"))
    (layer,) = read("file")
    assert (layer.name, layer.tensors["weight"].tolist()) == ("fc", [[1.5, -2]])


def test_only_the_model_is_taken_from_chainers_snapshot():
    arrays = {f"updater/model:main/predictor/{name}/W": np.ones((2, 2)) for name in ("l10", "l2")}
    np.savez("file", **arrays, **{"updater/optimizer:main/predictor/l2/W/m": np.ones(2), "extensions/log": "[]"})
    assert [layer.name for layer in read("file.npz")] == ["l2", "l10"]


@pytest.mark.parametrize(
    "content, problem",
    [
        (b"", "holds no weights"),
        (b"PK\3\4 and no more", "cut short"),
        (b"\x40\0\0\0\0\0\0\0{", "cut short"),
        (b"version https://git-lfs", "Git LFS"),
        ({"x_train": np.ones(2)}, "has no layers"),
        ({"l1/W": None}, "Python objects"),
    ],
)
def test_a_file_without_weights_is_refused(content, problem):
    np.savez("file.npz", **content) if isinstance(content, dict) else Path("file.npz").write_bytes(content)
    with pytest.raises(InputError, match=problem):
        read("file.npz")


@pytest.mark.parametrize(
    "ours, theirs",
    [(["dense", "dense_1", "dense_2"], ["dense_1", "dense_2", "dense_3"]), (["0", "2", "4"], ["0", "1", "2"])],
)
def test_numbered_names_that_agree_by_chance_settle_nothing(ours, theirs):
    matching = match(list(map(dense, ours)), sources(*theirs), LayerMap())
    assert pairs(matching) == [(*each, "order") for each in zip(ours, theirs, strict=True)]


def test_names_match_in_any_order_and_behind_a_prefix():
    matching = match([dense("backbone.b_fc"), dense("backbone.a_fc")], sources("a.fc", "b.fc"), LayerMap())
    assert pairs(matching) == [("backbone.b_fc", "b.fc", "name"), ("backbone.a_fc", "a.fc", "name")]


def test_a_new_layer_replaces_its_namesake_and_no_other():
    matching = match([dense("body"), dense("fc", 5)], sources("body", "fc", "aux"), LayerMap(new=["f*"]))
    assert [[each.name for each in part] for part in (matching.skipped, matching.left_over)] == [["fc"], ["aux"]]


def test_the_proposed_map_settles_everything():
    layers, theirs = [dense("null"), dense("b: c"), dense("head", 5)], sources("1.10", "1.1", "true")
    Path("map.yaml").write_text(match(layers, theirs, LayerMap()).proposed_map())
    matching = match(layers, theirs, read_map(Path("map.yaml"), (), ()))
    assert pairs(matching) == [("null", "1.10", "map"), ("b: c", "1.1", "map")]
    assert not matching.unfilled and not matching.left_over


@pytest.mark.parametrize(
    "text, problem",
    [
        ("a: fc1", "map.yaml:1: a is not a key"),
        ("layers: {a: 1.10}", "needs a layer's name"),
        ("layers: {a: fc1, b: fc1}", "goes to both"),
        ("layers: {fc1: a}", "the model has no such layer"),
        ("layers: {head: fc1}", "a Dense that takes 5x2"),
        ("layers: {a: fc1}\nnew: a", "also new"),
        ("skip: [fc3]", "the source has no such layer"),
    ],
)
def test_a_mistake_in_the_map_is_refused(text, problem):
    Path("map.yaml").write_text(text)
    with pytest.raises(InputError, match=problem):
        match([dense("a"), dense("b"), dense("head", 5)], sources("fc1", "fc2"), read_map(Path("map.yaml"), (), ()))


def test_a_missing_bias_is_zero_and_one_without_a_place_is_refused():
    (pair,) = match([dense("fc")], sources("fc", weight=np.ones((2, 2))), LayerMap()).pairs
    assert (tensors_for(pair)["bias"].tolist(), remarks(pair)) == ([0, 0], ["no bias in the source, so 0"])
    (pair,) = match([ModelLayer("fc", "Dense", DENSE, {"weight": [2, 2]})], sources("fc"), LayerMap()).pairs
    with pytest.raises(InputError, match="has a bias, and the model's fc has none"):
        tensors_for(pair)


@pytest.mark.parametrize("keep_order, row", [((), [2, 1]), (["fc"], [1, 2])])
def test_the_map_can_keep_the_order_after_a_flatten(keep_order, row):
    theirs = sources("fc", weight=np.array([[1.0, 2], [3, 4]]))
    (pair,) = match([dense("fc", order=[1, 0])], theirs, LayerMap(keep_order=keep_order)).pairs
    assert tensors_for(pair)["weight"][0].tolist() == row


@pytest.mark.parametrize("size, span, stride, told", [(8, 3, 2, 1), (7, 3, 2, 0), (8, 3, 1, 0), (8, 1, 2, 0)])
def test_same_padding_is_told_where_it_moves_the_windows(size, span, stride, told):
    layer = ModelLayer("conv", "Conv1D", CONVOLUTION, window=Window([size], [span], [stride], None))
    assert len(differences([layer], PYTORCH)) == told


@pytest.mark.parametrize(
    "expected, cause", [([[0], [3]], "ReLU that works in place"), ([[-1], [1]], "made in training mode")]
)
def test_a_badly_made_sample_is_recognised(expected, cause):
    layer = ModelLayer("bn", "BatchNorm1d", BATCH_NORM, {"running_mean": [1], "running_var": [1]}, epsilon=1e-5)
    (pair,) = match([layer], sources("bn", running_mean=np.zeros(1), running_var=np.ones(1)), LayerMap()).pairs
    found, expected = np.array([[-1.0], [3]]), np.array(expected)
    first = Compared(pair, found, expected, difference(found, expected))
    assert cause in likely_cause(first, None, [layer], [], Trace({}, {"bn": found}, None), 1e-4)


IMAGES = np.arange(48.0).reshape(2, 3, 2, 4)


@pytest.mark.parametrize(
    "arrays, problem",
    [
        ({"input": IMAGES}, "has no outputs"),
        ({"output": [1]}, "has no input"),
        ({"input": IMAGES, "conv1": [1]}, "no part of a sample: conv1"),
        ({"input": IMAGES[0], "output": [1]}, "the job's examples are 2x4x3"),
        ({"input": IMAGES * 0, "output": [1]}, "one value throughout"),
        ({"input": IMAGES, "output": [np.nan]}, "NaN"),
    ],
)
def test_a_sample_that_would_prove_nothing_is_refused(arrays, problem):
    np.savez("sample.npz", **arrays)
    schema = Schema(
        input_shape=[2, 4, 3], eight_bit_images=True, divide_by=1, classes=[], one_hot=False, output_shape=[]
    )
    with pytest.raises(InputError, match=problem):
        read_sample(Path("sample.npz"), schema)

import numpy as np
import pytest

from meadow.data.description import describe
from meadow.data.options import Reading
from meadow.data.prepare import prepare
from meadow.data.schema import merge
from meadow.data.summary import summary_lines
from meadow.errors import InputError
from meadow.settings import Training


@pytest.fixture
def described(tmp_path_factory):
    def describe_arrays(y, shape=(4, 4), dtype="uint8", target="auto"):
        folder = tmp_path_factory.mktemp("data")
        np.savez(folder / "d.npz", x=np.zeros((len(y), *shape), dtype), y=y)
        return describe(prepare(folder / "d.npz", folder / "cache", Reading()), target)

    return describe_arrays


@pytest.mark.parametrize(
    "shape, dtype, scale, expected",
    [
        ((4, 4), "uint8", "auto", ([4, 4, 1], 255)),
        ((4, 4, 3), "uint8", "auto", ([4, 4, 3], 255)),
        ((4, 4), "uint8", "none", ([4, 4, 1], 1)),
        ((4, 4), "float32", "auto", ([4, 4], 1)),
        ((16,), "uint8", "auto", ([16], 1)),
        ((), "float64", "auto", ([1], 1)),
    ],
)
def test_only_eight_bit_images_are_scaled_and_given_a_channel(described, shape, dtype, scale, expected):
    schema = merge({"a": described([0, 1], shape, dtype)}, Training(scale=scale))
    assert (schema.input_shape, schema.divide_by) == expected


@pytest.mark.parametrize(
    "here, there, target, classes, output_shape",
    [
        ([0, 1], [4, 4], "auto", [0, 1, 2, 3, 4], [5]),
        ([0.0, 2.0], [[1], [1]], "auto", [0, 1, 2], [3]),
        ([True, False], [0, 0], "auto", [0, 1], [2]),
        (["dog", "cat"], [b"ant", b"dog"], "auto", ["ant", "cat", "dog"], [3]),
        (np.eye(3)[:2], np.eye(3)[:1], "auto", [0, 1, 2], [3]),
        ([0, 1], [0.5, 2], "auto", [], [1]),
        ([250_000, 9], [0, 1], "auto", [], [1]),
        ([0, 1], [2, 3], "values", [], [1]),
        ([-1, 1], [7000, 1], "classes", [-1, 1, 7000], [3]),
        ([[1, 1], [0, 1]], [[1, 0]], "auto", [], [2]),
    ],
)
def test_targets_are_merged_over_devices(described, here, there, target, classes, output_shape):
    devices = {"a": described(here, target=target), "b": described(there, target=target)}
    schema = merge(devices, Training(target=target))
    assert (schema.classes, schema.output_shape) == (classes, output_shape)
    assert [schema.misfit(data) for data in devices.values()] == [None, None]


@pytest.mark.parametrize(
    "other, problem",
    [
        ({"y": [0, 1], "shape": (5, 5)}, r"examples on b are images of shape \(5, 5, 1\), but on a"),
        ({"y": [0, 1], "shape": (4, 4, 1), "dtype": "float32"}, "examples on b are numbers"),
        ({"y": ["cat", "dog"]}, "targets on b are text"),
    ],
)
def test_devices_that_disagree_are_named(described, other, problem):
    with pytest.raises(InputError, match=problem):
        merge({"a": described([0, 1]), "b": described(**other)}, Training())
    assert merge({"a": described([0, 1])}, Training()).misfit(described(**other))


def test_a_device_that_joins_late_with_a_new_label_does_not_fit(described):
    assert merge({"a": described([0, 1])}, Training()).misfit(described([1, 2])).endswith("has not: 2")


@pytest.mark.parametrize(
    "y, target, problem",
    [([0, 0], "auto", "every example"), ([3, 3], "auto", "every example"), ([0.5, 1], "classes", "as classes")],
)
def test_targets_that_cannot_be_learned_are_refused(described, y, target, problem):
    with pytest.raises(InputError, match=problem):
        merge({"a": described(y, target=target)}, Training(target=target))


def test_labels_that_look_alike_are_pointed_out(described):
    devices = {"a": described(["cat", "a", "dog"]), "b": described(["Cat", "A"])}
    assert list(summary_lines(merge(devices, Training()), devices))[-1].endswith("kept apart: 'Cat', 'cat'")


def test_quantities_are_not_listed_for_the_server(described):
    assert described([250_000, 310_000, 9]).labels is None

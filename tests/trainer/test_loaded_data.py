"""What `load_data` may return: several targets, or none."""

import numpy as np
import pytest

from meadow.trainer.errors import Refusal
from meadow.trainer.tensorflow.tf_data import read_tf_data
from meadow.trainer.user_task import save_user_data

TASK = """
import numpy as np
import tensorflow as tf

x, level, site = np.arange(8.0).reshape(4, 2), np.arange(4) / 2, np.array(["n", "s", "s", "n"])
slices = tf.data.Dataset.from_tensor_slices

def load_data(path):
    return {}
"""


@pytest.fixture
def saved(tmp_path):
    def save(returned):
        (tmp_path / "loading.py").write_text(TASK.format(returned))
        save_user_data(str(tmp_path), "loading.py", "", str(tmp_path), read_tf_data)
        return {file.stem: np.load(str(file)) for file in tmp_path.glob("*.npy")}

    return save


@pytest.mark.parametrize(
    "returned, names",
    [
        ("x, {'site': site, 'level': level}", ("site", "level")),
        ("slices((x, {'site': site, 'level': level})).batch(3)", ("site", "level")),
        ("slices((x, (site, level)))", ("output_0", "output_1")),
    ],
)
def test_several_targets_are_fields_in_the_order_given(saved, returned, names):
    y = saved(returned)["y"]
    assert y.dtype.names == names
    assert y.tolist() == [("n", 0), ("s", 0.5), ("s", 1), ("n", 1.5)]


@pytest.mark.parametrize(
    "returned, names",
    [
        ("x", {"x"}),
        ("x, None", {"x"}),
        ("slices(x).batch(3)", {"x"}),
        ("slices(x), slices(x)", {"x_train", "x_test"}),
        ("{'x_train': x, 'x_test': x, 'y_test': level}", {"x_train", "x_test", "y_test"}),
    ],
)
def test_targets_that_are_not_given_are_not_saved(saved, returned, names):
    arrays = saved(returned)
    assert set(arrays) == names
    assert all(each.shape == (4, 2) for name, each in arrays.items() if name.startswith("x"))


@pytest.mark.parametrize("y", ["{'a': level, 'b': level[:2]}", "{'a': 1, 'b': 2}", "{}"])
def test_targets_of_unequal_length_are_refused(saved, y):
    with pytest.raises(Refusal, match="the y that load_data returned"):
        saved("x, " + y)

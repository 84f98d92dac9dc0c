from pathlib import Path

import numpy as np
import pytest

from meadow.export.check import check
from meadow.export.targets import FILES
from tests.export.training import train_example, train_in
from tests.support import ROOT

pytestmark = pytest.mark.slow


@pytest.fixture(
    scope="module",
    params=[
        "char_lstm",
        "seq2seq",
        "srcnn",
        "sensors",
        "classic_flower",
        "task.py",
        "mobilenet",
        "anomalies",
        "forecast",
        "sound",
    ],
)
def example(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("example")
    if request.param == "task.py":
        return train_in(folder, model=ROOT / "examples/task.py", rounds=1)
    with pytest.MonkeyPatch.context() as patch:
        if request.param == "mobilenet":
            stand_in_for_imagenet(patch, str(folder / "stand-in.weights.h5"))
        return train_example(request.param, folder, rounds=1)


def stand_in_for_imagenet(patch, file):
    """Random weights, since a test may not download."""
    import keras
    import tensorflow as tf
    from keras.src.utils import file_utils

    model = keras.applications.MobileNetV2((96, 96, 3), alpha=0.35, include_top=False, weights=None)
    for layer in model.layers:
        layer.momentum = 0  # so that one batch sets the statistics, and the signal reaches the output
    model(np.random.RandomState(0).uniform(-1, 1, (8, 96, 96, 3)), training=True)
    model.save_weights(file)

    def get_file(*arguments, **options):
        return file

    get_file.__module__ = file_utils.__name__
    for module in (file_utils, keras.utils, tf.keras.utils):
        patch.setattr(module, "get_file", get_file)


@pytest.mark.parametrize("format", FILES)
def test_each_example_gives_what_keras_does(fleet, example, format):
    result = fleet("export", example.path, "--format", format, "--json")
    assert result["data"] and result["difference"] < 1e-4
    assert check(Path(result["folder"]))["difference"] < 1e-4

import runpy
import shutil

import numpy as np
import pytest

from tests.support import ROOT, lines_of


@pytest.fixture
def example(train, tmp_path):
    def run(name, **settings):
        shutil.copytree(ROOT / "examples" / name, tmp_path, dirs_exist_ok=True)
        runpy.run_path("make_data.py")
        return train(3, **settings)

    return run


@pytest.mark.parametrize(
    "name, metric, bar",
    [
        ("srcnn", "psnr", 17),
        ("char_lstm", "accuracy", 0.7),
        ("seq2seq", "accuracy", 0.6),
        ("sensors", "accuracy", 0.85),
    ],
)
@pytest.mark.slow
def test_it_learns(example, name, metric, bar):
    run = example(name)
    assert run.result["metrics"][metric] > bar
    assert run.result["metrics"]["loss"] < lines_of(run.path)[0]["metrics"]["loss"]


@pytest.mark.slow
def test_mobilenet_is_fetched_by_the_server_alone_and_its_frozen_layers_travel_once(example, tmp_path, monkeypatch):
    """Random weights stand in for ImageNet's, which a test may not download."""
    import keras
    from keras.src.utils import file_utils

    pretrained = keras.applications.MobileNetV2((96, 96, 3), alpha=0.35, include_top=False, weights=None)
    for layer in pretrained.layers:
        layer.momentum = 0
    pretrained(np.random.RandomState(0).uniform(-1, 1, (4, 96, 96, 3)), training=True)
    pretrained.save_weights(file := str(tmp_path / "stand-in.weights.h5"))
    fetched = []

    def get_file(name, *arguments, **options):
        fetched.append(name)
        return file

    get_file.__module__ = file_utils.__name__
    for module in (file_utils, keras.utils, __import__("tensorflow").keras.utils):
        monkeypatch.setattr(module, "get_file", get_file)
    run = example("mobilenet", rounds=2)

    assert len(fetched) == 2  # by the early check of `local`, and by the server
    assert "96x96x3, which the model scales; 3 classes" in run.said
    sent = [{name: len(blob) for name, blob in each.blobs.items()} for each in run.boards["device-1"].received]
    assert sum("frozen" in blobs for blobs in sent) == 1
    assert sent[-1] == {"weights": 4 * sum(np.prod(each.shape) for each in trained(run).trainable_weights)}
    kept = trained(run).get_layer(pretrained.name).get_layer("Conv1").get_weights()
    np.testing.assert_array_equal(kept, pretrained.get_layer("Conv1").get_weights())
    first, last = (line["train_metrics"]["loss"] for line in lines_of(run.path))
    assert last < first


@pytest.mark.parametrize(
    "file",
    [
        *(f"classic_flower/{name}" for name in ("server.py", "client.py", "fleet.yaml")),
        *(f"flower_pytorch/{name}" for name in ("task.py", "server_app.py", "client_app.py", "fleet.yaml")),
    ],
)
def test_the_page_on_flower_shows_the_files_as_they_are(file):
    assert (ROOT / "examples" / file).read_text() in (ROOT / "docs/from-flower.md").read_text()


def trained(run):
    import keras

    return keras.models.load_model(run.model)

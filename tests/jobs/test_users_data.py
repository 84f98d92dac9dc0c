import json
import re
import threading
import zipfile

import numpy as np
import pytest

from meadow.client.device import Device
from meadow.data.readers import images
from tests.support import colour_folders


def used_alone(run):
    import keras

    with zipfile.ZipFile(run.model) as archive:
        return keras.models.load_model(run.model), json.loads(archive.read("schema.json"))


def test_devices_with_other_class_folders_train_one_model_that_knows_each_by_name(train, tmp_path):
    held = {"a": ["red", "green"], "b": ["green", "blue"], "c": ["blue", "red"]}
    devices = {name: colour_folders(tmp_path / name, colours) for name, colours in held.items()}
    (tmp_path / "b/blue/cut.jpg").touch()
    run = train(devices, model="logistic", image_size=4, rounds=20, learning_rate=0.05)
    model, schema = used_alone(run)
    pixels = {"red": (213, 35, 35), "green": (35, 125, 35), "blue": (35, 35, 213)}
    photos = np.array([np.full((4, 4, 3), colour) for colour in pixels.values()]) / schema["divide_by"]
    assert [schema["classes"][index] for index in model(photos).numpy().argmax(1)] == list(pixels)
    assert "b: 1 unreadable, and left out:\n  blue/cut.jpg: it is not an image" in run.said


def test_a_model_of_tables_is_used_alone_on_raw_values_and_can_start_another_run(train, tmp_path):
    random = np.random.RandomState(0)
    for name, order, least, kinds in (("a", [0, 1, 2], 50, ["flat"]), ("b", [2, 0, 1], 150, ["flat", "house"])):
        homes = zip(random.uniform(least, least + 100, 300), random.choice(kinds, 300), strict=True)
        rows = [
            ("area", "kind", "price"),
            *((area, kind, 2000 * area + 9e4 * (kind == "house")) for area, kind in homes),
        ]
        (tmp_path / f"{name}.csv").write_text("\n".join(",".join(str(row[at]) for at in order) for row in rows))
    devices, job = {name: tmp_path / f"{name}.csv" for name in "ab"}, {"label": "price", "optimizer": "adam"}
    run = train(devices, model="logistic", rounds=25, learning_rate={1: 0.1, 18: 0.01}, **job)
    model, schema = used_alone(run)
    assert schema["features"] == ["area", "kind=flat", "kind=house"]
    np.testing.assert_allclose(model(np.array([[100.0, 1, 0], [200, 0, 1]]))[:, 0], [200_000, 490_000], rtol=0.03)
    for start in ({"model": "logistic", "start_from": str(run.model)}, {"model": str(run.model)}):
        again = train(devices, rounds=1, learning_rate=1e-9, **job, **start)
        assert again.result["metrics"] == pytest.approx(run.result["metrics"], rel=1e-2)


def test_a_device_whose_data_changed_over_a_restart_is_not_trained_on_wrong_labels(train, tmp_path):
    folder = colour_folders(tmp_path / "a", ["red", "green"])

    def restart(board, reply):
        if "train" in reply.header:
            colour_folders(folder, ["blue"])
            board.device = Device(tmp_path / "cache")
        return reply

    run = train({"a": folder}, {"a": restart}, "failed", model="logistic", image_size=2)
    assert "a: its data has changed, and it has labels that the run has not: 'blue'" in run.result["error"]["message"]


def test_a_device_says_how_far_its_data_is_and_carries_on(train, tmp_path, monkeypatch):
    may_go_on, decode = threading.Event(), images.decode_with_digest

    def held_up(file, *more):
        assert file.parent.name == "green" or may_go_on.wait(60)
        return decode(file, *more)

    def watch(board, reply):
        if reply.header.get("pending", {}).get("done", 0) > 0.5:
            may_go_on.set()
        return reply

    monkeypatch.setattr(images, "decode_with_digest", held_up)
    data = colour_folders(tmp_path / "a", ["green", "red"])
    run = train({"a": data}, {"a": watch}, stay_up=True, model="logistic", rounds=1)
    assert may_go_on.is_set()
    assert sum(map(int, re.match(r"(\d+) training and (\d+) test examples", run.said).groups())) == 24


@pytest.mark.parametrize("file", ["model.keras", "model.json"])
def test_a_saved_model_sets_the_image_size_and_is_not_scaled_twice(train, tmp_path, file):
    import keras

    layers = [keras.Input((5, 6, 3)), keras.layers.Rescaling(1 / 255), keras.layers.Flatten(), keras.layers.Dense(2)]
    model = keras.Sequential(layers)
    model.compile(keras.optimizers.SGD(1e-9), keras.losses.SparseCategoricalCrossentropy(True), metrics=["accuracy"])
    model.save("model.keras")
    (tmp_path / "model.json").write_text(model.to_json(), "utf-8-sig")
    run = train({"a": colour_folders(tmp_path / "a", ["red", "green"])}, model=file, rounds=1)
    trained, schema = used_alone(run)
    assert (schema["input_shape"], schema["divide_by"]) == ([5, 6, 3], 1)
    assert type(trained.optimizer).__name__ == "SGD"
    assert np.allclose(trained.get_weights()[0], model.get_weights()[0], atol=1e-6) == (file == "model.keras")
    assert "fingerprint" in run.boards["a"].received[2].header


def test_json_of_keras_2_trains_and_other_json_is_refused(train, tmp_path):
    layers = {"InputLayer": {"batch_input_shape": [None, 28, 28, 1]}, "Flatten": {}, "Dense": {"units": 10}}
    config = {"name": "old", "layers": [{"class_name": name, "config": each} for name, each in layers.items()]}
    (tmp_path / "old.json").write_text(
        json.dumps({"class_name": "Sequential", "config": config, "keras_version": "2.6.0"})
    )
    assert train(model="old.json", rounds=1).result["metrics"]["accuracy"] > 0.5
    (tmp_path / "old.json").write_text("[1]")
    with pytest.raises(Exception, match="not what a Keras model's to_json"):
        train(model="old.json")


def test_a_saved_model_with_code_in_it_is_refused_by_layer(train, tmp_path):
    import keras

    keras.Sequential([keras.Input((28, 28, 1)), keras.layers.Lambda(lambda x: x, name="mine")]).save("model.keras")
    with pytest.raises(Exception, match=r"model\.keras does not load: the layer 'mine' is a Lambda"):
        train(model="model.keras")

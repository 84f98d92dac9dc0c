import numpy as np
import pytest

MODEL = """
def build_model():
    pixels = tf.keras.Input((12, 12, 3))
    return tf.keras.Model(pixels, L.Dense(3)(L.Flatten()(L.Conv2D(2, 3)({}))))
"""
TWO_INPUTS = {
    "inputs": [{"name": "cam", "shape": [2, 2, 1], "divide_by": 255}, {"name": "imu", "shape": [4], "divide_by": 1}]
}


@pytest.mark.parametrize(
    "front, scales",
    [
        ("pixels", False),
        ("L.BatchNormalization()(L.RandomFlip()(pixels))", False),
        ("L.Rescaling(2, -1)(pixels)", False),
        ("L.Normalization(mean=0.45, variance=0.05, axis=None)(pixels)", False),
        ("L.Rescaling(1 / 255)(L.RandomFlip()(pixels))", True),
        ("tf.keras.Sequential([L.Rescaling(1 / 127.5, -1)])(pixels)", True),
        ("L.Lambda(lambda x: x / 255)(pixels)", True),
        ("tf.keras.applications.mobilenet_v2.preprocess_input(pixels)", True),
        ("tf.keras.applications.resnet50.preprocess_input(pixels)", True),
    ],
)
def test_a_model_that_expects_raw_pixels_is_recognised(bench, front, scales):
    bench = bench(source=MODEL.format(front), schema={"input_shape": [12, 12, 3]})
    bench.initialise()
    assert bench.built["scaled_by_model"] == [0] * scales


@pytest.mark.parametrize("front, scales", [("", False), ("L.Normalization(mean=[5, 5], variance=[4, 4]),", True)])
def test_a_model_that_expects_raw_columns_is_recognised(bench, front, scales):
    source = "def build_model():\n    return tf.keras.Sequential([tf.keras.Input((2,)), {} L.Dense(3)])".format(front)
    bench = bench(source=source, schema={"input_shape": [2], "divide_by": 1, "columns": [{}, {}]})
    bench.initialise()
    assert bench.built["scaled_by_model"] == [0] * scales


@pytest.mark.parametrize("inputs", ["[cam, imu]", "[imu, cam]", "dict(imu=imu, cam=cam)"])
def test_several_inputs_are_matched_by_name_and_scaled_apart(bench, inputs):
    source = """
    def build_model():
        cam, imu = tf.keras.Input((2, 2, 1), name="cam"), tf.keras.Input((4,), name="imu")
        both = L.Concatenate()([L.Flatten()(cam), imu])
        return tf.keras.Model({}, L.Dense(1, kernel_initializer="ones")(both))
    """
    bench = bench(source=source.format(inputs), schema=dict(TWO_INPUTS, classes=[], output_shape=[1]))
    x = np.zeros(3, [("cam", "uint8", (2, 2)), ("imu", "float32", (4,))])
    x["cam"], x["imu"] = 255, 10
    weights, data = bench.initialise(), bench.store(x, np.zeros(3))
    assert bench.evaluate(weights, data)["metrics"]["mae"] == pytest.approx(44)
    assert bench.train(weights, data).blobs["weights"] != weights


def test_flattened_pixels_are_given_the_models_shape(bench, bars):
    x, y = bars
    source = "def build_model():\n    return tf.keras.Sequential([tf.keras.Input((12, 12)), L.Flatten(), L.Dense(3)])"
    for each in (bench("cnn", schema={"input_shape": [144]}), bench(source=source, schema={"input_shape": [144]})):
        assert each.train(each.initialise(), each.store(x.reshape(150, 144), y)).header["examples"] == 150


def test_numbered_class_folders_keep_their_order(bench):
    bench = bench("logistic", schema={"input_shape": [3], "divide_by": 1, "classes": ["2", "9", "10"]})
    bench.initialise()
    identity = np.concatenate([np.eye(3).ravel(), np.zeros(3)]).astype("<f4").tobytes()
    assert bench.evaluate(identity, bench.store(np.eye(3), np.array(["2", "9", "10"])))["metrics"]["accuracy"] == 1


@pytest.mark.filterwarnings("ignore:`input_shape` is undefined")
def test_a_device_builds_a_pretrained_model_without_fetching_it(bench, monkeypatch):
    source = """
    import os
    def build_model():
        weights = os.environ["WEIGHTS"] or None
        base = tf.keras.applications.MobileNet((32, 32, 3), 0.25, include_top=False, weights=weights)
        return tf.keras.Sequential([tf.keras.Input((32, 32, 3)), base, L.Flatten(), L.Dense(3)])
    """
    bench = bench(source=source, schema={"input_shape": [32, 32, 3]})
    monkeypatch.setenv("https_proxy", "http://127.0.0.1:9")  # should it try after all
    monkeypatch.setenv("WEIGHTS", "")
    weights = bench.initialise()
    monkeypatch.setenv("WEIGHTS", "imagenet")
    assert bench.evaluate(weights, bench.store(np.zeros((2, 32, 32, 3)), np.zeros(2)))["examples"] == 2

"""A schema for each kind of job that a built-in model takes."""

import numpy as np

NAMES = ["Flow [m³/h]", "temp.in", "load"]
MEANS, DEVIATIONS = [230.0, -4.0, 0.02], [10.0, 0.5, 0.001]


def arrays(*shape, **more):
    schema = {"input_shape": list(shape), "classes": [0, 1, 2], "output_shape": [3], "one_hot": False}
    return dict(schema, **dict({"characters": None, "scaled_by_model": [], "divide_by": 1}, **more))


def table(*window, scaled=True, **more):
    scales = zip(MEANS, DEVIATIONS) if scaled else [(0, 1)] * 3
    columns = [
        {"name": name, "categories": None, "mean": mean, "deviation": deviation}
        for name, (mean, deviation) in zip(NAMES, scales)
    ]
    return arrays(*window, 3, columns=columns, features=NAMES, **more)


def clips(samples=4000, rate=8000, recorded=8000, **more):
    return arrays(samples, sound={"sample_rate": rate, "recorded_rate": recorded}, divide_by=32768, **more)


def target(name, classes=(), mean=None, deviation=None):
    fields = {"classes": list(classes), "one_hot": False, "output_shape": [len(classes) or 1], "target_values": []}
    return dict(fields, name=name, target_mean=mean, target_deviation=deviation)


def several(*targets):
    return {"targets": list(targets), "classes": [], "output_shape": [len(targets)]}


def anomalies(schema):
    return dict(schema, anomalies=True, classes=[], output_shape=schema["input_shape"])


def examples_for(schema):
    return np.random.RandomState(0).normal(0, 0.5, (4, *schema["input_shape"])).astype("float32")


def with_random_weights(model):
    """Move every weight off its start, since a forecast's last layer starts at zero."""
    random = np.random.RandomState(0)
    for variable in model.trainable_weights:
        variable.assign_add(random.normal(0, 0.02, tuple(variable.shape)).astype("float32"))
    return model


ONE_AHEAD = {"horizon": 2, "label": "TEMP.in", "classes": [], "output_shape": [1]}
TWO_AHEAD = dict(several(target("load", (), 0.02, 0.001), target(NAMES[0], (), 230, 10)), horizon=2)
# The heads of one size would hide a wrong order of weights from a check of shapes. The names are not sorted.
MIXED = several(target("z/1", "abc"), target("a b", (), 5, 2), target("Ü", "xyz"), target("m", (), -1, 3))
JOBS = {
    "conv1d": ("conv1d", table(20)),
    "conv1d_one_row": ("conv1d", table(1)),
    "conv1d_one_channel": ("conv1d", arrays(30)),
    "conv1d_forecast": ("conv1d", table(8, **TWO_AHEAD)),
    "linear_forecast": ("logistic", table(8, **ONE_AHEAD)),
    "unscaled_forecast": ("conv1d", table(8, scaled=False, **TWO_AHEAD)),
    "mixed_targets": ("mlp", table(**MIXED)),
    "quantities": ("cnn", arrays(12, 12, 1, **several(target("b", (), 5, 2), target("a")))),
    "labels": ("logistic", table(**several(target("b", [0, 1]), target("a", ["no", "yes"])))),
    "audio": ("audio", clips()),
    "autoencoder_rows": ("autoencoder", anomalies(table())),
    "autoencoder_windows": ("autoencoder", anomalies(table(7))),
    "autoencoder_arrays": ("autoencoder", anomalies(arrays(20))),
    "autoencoder_images": ("autoencoder", anomalies(arrays(37, 22, 3, eight_bit_images=True, divide_by=255))),
    "autoencoder_sound": ("autoencoder", anomalies(clips())),
}
PLAIN_JOBS = {
    "cnn_colour": ("cnn", arrays(15, 18, 3, eight_bit_images=True)),
    "cnn_grey": ("cnn", arrays(16, 14, eight_bit_images=True)),
    "cnn_pixels_in_a_row": ("cnn", arrays(196)),
    "conv1d_grey": ("conv1d", arrays(9, 6, eight_bit_images=True)),
    "autoencoder_grey": ("autoencoder", anomalies(arrays(18, 11, eight_bit_images=True))),
    "mlp_images": ("mlp", arrays(6, 5, 3, eight_bit_images=True)),
    "mlp_windows": ("mlp", table(4)),
    "logistic_rows": ("logistic", table()),
    "prices": ("mlp", table(classes=[], output_shape=[2, 3], target_mean=100, target_deviation=20)),
    "conv1d_odd_steps": ("conv1d", table(13)),
    "mlp_forecast": ("mlp", table(5, **TWO_AHEAD)),
    "audio_odd_frames": ("audio", clips(3000)),
}

"""Whole runs with secure aggregation, against the same runs without it."""

import json
from pathlib import Path

import numpy as np
import pytest

from meadow.runs.checkpoints import Checkpoints
from meadow.trainer.wire import Packet

NORMALISED = """
import keras

def build_model(schema):
    layers = [keras.layers.BatchNormalization(), keras.layers.Dense(1, activation="sigmoid")]
    model = keras.Sequential([keras.Input((3,)), *layers])
    rate = keras.optimizers.schedules.ExponentialDecay(0.1, 10, 0.5)
    metrics = ["accuracy", keras.metrics.AUC(name="auc")]
    model.compile(keras.optimizers.SGD(rate), "binary_crossentropy", metrics=metrics)
    return model
"""


def devices_with(targets, scale=1.0, sizes=(40, 90, 200)):
    paths, chance = {}, np.random.default_rng(0)
    for number, size in enumerate(sizes):
        x = chance.normal(size=(size, 3)).astype("float32")
        np.savez(path := Path(f"d{number}.npz").absolute(), x=x * scale, y=targets(x, number))
        paths[f"d{number}"] = path
    return paths


def skewed(x, number):
    return (x[:, 0] > number / 2 - 0.3).astype(int)


def numbers(value):
    if isinstance(value, dict):
        return {(key, *path): each for key in value for path, each in numbers(value[key]).items()}
    if isinstance(value, str):
        return {(value,): 0}
    return numbers(dict(enumerate(value))) if isinstance(value, list) else {(): value}


def both(train, devices, **settings):
    """Return the plain run, the secure one and its replies, once their models and pooled figures have proved equal."""
    replies = []
    plain = train(devices, rounds=2, **settings)
    faults = dict.fromkeys(devices, lambda _, reply: replies.append(reply) or reply)
    secure = train(devices, faults, rounds=2, secure_aggregation=True, **settings)
    weights = [Checkpoints(run.checkpoints).newest()[0].weights for run in (plain, secure)]
    np.testing.assert_allclose(*weights, rtol=1e-6, atol=1e-7)
    pooled = [
        [{key: line[key] for key in line.keys() - {"devices", "seconds"}} for line in run.read_rounds()]
        + [json.loads(file.read_text()) for file in (run.confusion, run.baseline) if file.exists()]
        for run in (plain, secure)
    ]
    assert numbers(pooled[1]) == pytest.approx(numbers(pooled[0]), rel=1e-5, abs=1e-7)
    entries = [
        entry for line in secure.read_rounds() for device in line["devices"].values() for entry in device.values()
    ]
    assert len(entries) == 4 * len(devices) and all(entry["metrics"] == {} for entry in entries)
    assert not list(secure.device_records.glob("*/secure-sum/*"))
    return plain, secure, replies


def test_keras_gives_the_plain_model_and_metrics_and_no_reply_holds_a_device_s_own(train):
    Path("task.py").write_text(NORMALISED)
    _, run, replies = both(train, devices_with(skewed, scale=1e6), model="task.py", class_weight="balanced")
    assert Checkpoints(run.checkpoints).newest()[0].weights.max() > 1e10  # a variance
    assert run.confusion.exists() and "auc" in run.result["metrics"] and run.read_rounds()[-1]["steps"]
    assert {name for reply in replies for name in reply.blobs} == {"masked"}
    clear = {"examples", "seconds", "computed_on", "trainer", "metrics", "offer"}
    assert {key for reply in replies for part in ("train", "evaluate") for key in reply.header.get(part, ())} == clear

    board = run.boards["d0"]
    header, blobs = next(request for request in board.received if "train" in request.header)
    unstaged = {key: value for key, value in header.items() if key != "secure_aggregation"}
    for asked in (unstaged, header | {"alone": [header["train"]]}, header | {"secure_aggregation": {"min_devices": 2}}):
        reply = board.answer(Packet(asked, blobs))
        assert (list(reply.header), reply.header["error"]["code"], reply.blobs) == (["error"], "secure_aggregation", {})


def test_pytorch_gives_the_plain_model_and_baseline_under_a_server_optimizer(train):
    Path("fleet.yaml").write_text("framework: pytorch\n")
    devices = devices_with(lambda x, number: 1000 * x[:, 0] + 0.5)
    _, run, _ = both(train, devices, model="mlp", strategy="fedadam", metrics=["rmse", "r2"], stay_up=True)
    assert run.baseline.exists() and run.framework == "pytorch"


def test_fedprox_gives_the_plain_model_which_is_not_fedavg_s(train):
    Path("fleet.yaml").write_text("framework: pytorch\n")
    devices, settings = devices_with(skewed), {"model": "logistic", "learning_rate": 0.05}
    _, run, _ = both(train, devices, strategy={"name": "fedprox", "mu": 5}, **settings)
    averaged = train(devices, rounds=2, secure_aggregation=True, **settings)
    weights = [Checkpoints(each.checkpoints).newest()[0].weights for each in (run, averaged)]
    assert np.abs(np.subtract(*weights)).max() > 0.01


def test_the_anomaly_threshold_is_the_plain_one_without_any_device_s_scores(train):
    Path("fleet.yaml").write_text("framework: pytorch\n")
    devices = devices_with(lambda x, number: (x[:, 0] > 0.8).astype(int) * (number > 0), sizes=(150,) * 4)
    plain, run, replies = both(train, devices, target="anomalies")
    assert plain.result["anomalies"]["anomalous"] and len(plain.result["anomalies"]["devices"]) == 4
    assert run.result["anomalies"] == plain.result["anomalies"] | {"devices": {}}
    assert {key for reply in replies for key in reply.header.get("scores", ())} == {"offers"}


def test_privacy_and_personal_models_work_with_it(train):
    Path("fleet.yaml").write_text("framework: pytorch\n")
    settings = {"model": "logistic", "privacy": {"epsilon": 8}, "personalize": True, "fraction": 0.7, "rounds": 2}
    run = train(devices_with(skewed, sizes=(300,) * 4), secure_aggregation=True, **settings)
    for line in run.read_rounds():
        assert sum("examples" in device["train"] for device in line["devices"].values()) == 3
        assert line["train_metrics"] == {} and "accuracy" in line["metrics"]
    assert 0 < run.result["privacy"]["epsilon"] <= 8
    assert ["left_out" in each for each in run.result["personal"].values()] == [False] * 4


def test_a_table_with_several_targets_gives_the_plain_metrics_and_baselines(train):
    Path("fleet.yaml").write_text("framework: pytorch\n")
    devices = {name: Path(f"{name}.csv").absolute() for name in "abc"}
    for number, path in enumerate(devices.values()):
        rows = np.random.default_rng(number).normal(20, 5, (60, 2))
        lines = [f"{t:.2f},{h:.2f},{3 * t + h:.2f},{'worn' if t > 20 else 'ok'}" for t, h in rows]
        path.write_text("\n".join(["temp,damp,load,state", *lines]))
    _, run, _ = both(train, devices, model="mlp", label=["load", "state"])
    assert json.loads(run.baseline.read_text())["outputs"].keys() == {"load", "state"}

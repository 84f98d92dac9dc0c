"""What a run keeps for its report."""

import json

import numpy as np
import pytest

from tests.support import small_images


def one_class_each(folder):
    with np.load(small_images(folder / "all.npz")) as whole:
        for name, label in zip("abc", range(3), strict=True):
            np.savez(folder / name, x=whole["x"][whole["y"] == label], y=whole["y"][whole["y"] == label])
        return {name: folder / f"{name}.npz" for name in "abc"}, np.bincount(whole["y"])


def test_the_label_mix_and_the_confusion_agree_with_the_data_and_the_accuracy(train, tmp_path):
    devices, counts = one_class_each(tmp_path)
    run = train(devices, model="logistic", rounds=1)
    held, cells = json.loads(run.devices.read_text())["devices"], json.loads(run.confusion.read_text())["cells"]
    assert [each["labels"] for each in held.values()] == [[[label, count]] for label, count in enumerate(counts)]
    assert [sum(n for true, _, n in cells if true == label) for label in range(3)] == [d["test"] for d in held.values()]
    right = sum(n for true, predicted, n in cells if true == predicted) / sum(n for _, _, n in cells)
    assert right == pytest.approx(run.result["metrics"]["accuracy"])
    assert "confusion" not in run.rounds.read_text()


def test_training_alone_is_the_run_of_that_device_alone(train, tmp_path):
    devices = {name: small_images(tmp_path / f"{name}.npz", size) for name, size in (("a", 100), ("b", 300))}
    job = {"model": "logistic", "rounds": 3, "epochs": "{1: 1, 3: 2}"}
    together, lone = train(devices, compare_local=True, **job), train({"a": devices["a"]}, **job)
    compared = json.loads(together.alone.read_text())["devices"]["a"]
    assert (compared["rounds"], compared["alone"]) == (3, pytest.approx(lone.result["metrics"]))
    assert compared["federated"] == together.read_rounds()[-1]["devices"]["a"]["evaluate"]["metrics"]
    assert compared["federated"]["loss"] < compared["alone"]["loss"]
    assert not lone.alone.exists()

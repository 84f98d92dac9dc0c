"""Delivering to a fleet whose framework is PyTorch, or has changed."""

import sys

import pytest

from meadow.delivery import receiver
from meadow.delivery.programs import python_to_check

PYTORCH = {"settings": {"framework": "pytorch"}}


@pytest.fixture
def image(monkeypatch):
    return lambda framework: monkeypatch.setenv("MEADOW_FRAMEWORK", framework)


@pytest.mark.parametrize("quantize", [None, "float16"])
def test_every_board_gets_onnx_and_checks_it_in_the_nodes_python(fleet, image, monkeypatch, quantize):
    image("pytorch")
    monkeypatch.setenv("MEADOW_TRAINER_PYTHON", "vendor-python")
    monkeypatch.setenv("NVIDIA_VISIBLE_DEVICES", "all")
    pythons = []
    monkeypatch.setattr(receiver, "run_program", lambda *given: pythons.append(given[3]) or fleet.run_program(*given))
    fleet.add("jetson"), fleet.add("zero", "evaluate")
    fleet.publish("new", PYTORCH, quantize=quantize)
    assert fleet.deliver() == {"jetson": "changed", "zero": "changed"}
    assert (fleet.exported, pythons) == ([("new", "onnx", quantize, None)], [sys.executable] * 2)
    assert python_to_check("litert") == "vendor-python"


def test_the_canary_is_a_device_that_trains(fleet, image):
    image("pytorch")
    fleet.add("a", "evaluate"), fleet.add("b")
    fleet.store("new", **PYTORCH)
    fleet.deliver({"run": "new", "round": 1})
    assert fleet.result["canary"]["device"] == "b"


@pytest.mark.parametrize("has, needs", [("tensorflow", "pytorch"), ("pytorch", "tensorflow")])
def test_a_device_whose_image_is_for_the_other_framework_is_told_the_fix(fleet, image, has, needs):
    image(has)
    fleet.add("a")
    fleet.publish("new", {"settings": {"framework": needs}})
    assert (fleet.deliver(), fleet.exported) == ({"a": "failed"}, [])
    assert f"With `framework: {needs}` in fleet.yaml, run fleet deploy" in fleet.events("delivery_failed")[0]["text"]
    fleet.deliver({"run": "new", "round": 1})
    assert fleet.result["canary"]["code"] == "no_device"  # it is no fault of the model's


def test_a_device_keeps_the_live_model_after_its_image_has_changed(fleet, image):
    board = fleet.add("a")
    fleet.publish("old", format="savedmodel")
    fleet.publish("old")
    fleet.deliver()
    image("pytorch")
    assert (fleet.deliver(), board.serves) == ({"a": "unchanged"}, "old")
    fleet.publish("new", PYTORCH)
    assert (fleet.deliver(), board.serves) == ({"a": "changed"}, "new")
    fleet.take_back("new")
    assert fleet.deliver() == {"a": "failed"}
    assert "fleet publish --back --only a" in fleet.result["devices"]["a"]["error"]["hint"]

"""`publish` in a fleet whose framework is PyTorch, or has changed."""

import sys

import pytest

from tests.system.made_up_fleet import DEVICES, MadeUp
from tests.system.standing import StandingFleet

pytestmark = [pytest.mark.processes, pytest.mark.skipif(sys.platform != "linux", reason="devices run Linux")]


@pytest.fixture
def fleet(tmp_path, monkeypatch):
    return MadeUp(StandingFleet(tmp_path, DEVICES), monkeypatch)


def pytorch_run(fleet):
    run = fleet.state.run(fleet.trained())
    run.update(settings=run.read()["settings"] | {"framework": "pytorch"})
    return run.path.name


def test_a_fleet_switches_its_framework_and_goes_back(fleet):
    fleet("publish", keras := fleet.trained())
    torch = pytorch_run(fleet)
    assert "`framework: pytorch`" in fleet("publish", torch, status=2)["error"]["hint"]

    fleet.configure(framework="pytorch")
    fleet.standing.environments["a"]["MEADOW_FRAMEWORK"] = "pytorch"  # b has not been deployed again
    assert "is for TensorFlow" in fleet("publish", keras, status=2)["error"]["message"]
    assert "leave out --format" in fleet("publish", torch, "--format=litert", status=2)["error"]["hint"]
    a, b = fleet("publish", torch, "--quantize=float16", status=1)["devices"].values()
    assert (a["model_format"], a["quantize"], b["error"]["code"]) == ("onnx", "float16", "other_framework")
    assert "now need ONNX Runtime" in a["notes"][0]
    assert fleet.serving() == {"a": torch, "b": keras}

    assert "now need LiteRT" in fleet("publish", "--back", "--only=a")["devices"]["a"]["notes"][0]
    assert fleet.serving() == {"a": keras, "b": keras}

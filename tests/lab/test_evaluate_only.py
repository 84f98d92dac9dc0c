"""The image without TensorFlow, in as little memory as it is meant for."""

import json

import pytest

from fleet.config.load import SAMPLE
from fleet.config.run_request import data_path
from tests.faults.field import Field, build_images
from tests.lab.test_images import build  # noqa: F401

pytestmark = [pytest.mark.docker, pytest.mark.slow, pytest.mark.timeout(3000)]


@pytest.mark.parametrize("name", ["evaluate-amd64", "evaluate-arm64"])
def test_the_image_is_small_and_has_litert_but_no_tensorflow(docker, build, name):  # noqa: F811
    code = "import importlib.util as u, ai_edge_litert.interpreter, meadow.client.app; print(u.find_spec('tensorflow'))"
    options = ["--rm", "--pull=never", "--network=none", f"--platform=linux/{name[-5:]}", "--entrypoint=python"]
    image = build(name)
    assert docker("run", *options, image, "-c", code).stdout.strip() == "None"
    print(name, size := int(docker("image", "inspect", "-f", "{{.Size}}", image).stdout))
    assert size < 450e6


def test_in_256_mb_it_scores_as_keras_does_and_no_round_needs_it(docker, base_image, build):  # noqa: F811
    build_images(base_image("MEADOW_BASE", "debian:trixie-slim"))
    with Field(["keras", "small"]) as field:
        for device in field.devices.values():
            device.put("data.npz", data_path(SAMPLE).read_bytes())
        small, limits = field.devices["small"], ["--memory=256m", "--memory-swap=256m", "--env=MEADOW_ROLE=evaluate"]
        field.install(small, *limits, image=build("evaluate-amd64"))
        field.wait_until_online()
        (run := field.train(model="cnn", rounds=3, evaluate_every=2, learning_rate=0.001)).finish()
        assert json.loads(docker("inspect", small.container).stdout)[0]["RestartCount"] == 0
        lines = [line["devices"] for line in run.lines()]
        alone = field.train(model="cnn", min_devices=2, wait_limit=20)
        alone.wait(lambda: alone.record()["status"] == "failed")
        assert (alone.record()["rounds_completed"], alone.record()["error"]["code"]) == (0, "too_few_devices")

    assert [each["small"]["train"]["left_out"] for each in lines] == ["evaluate_only"] * 3
    assert lines[0]["small"]["evaluate"]["left_out"] == "not_sampled"
    for each in lines[1:]:
        lite, keras = (each[name]["evaluate"] for name in ("small", "keras"))
        print(lite["metrics"], keras["metrics"], lines[-1]["small"]["telemetry"]["peak_memory_bytes"])
        assert lite["examples"] == keras["examples"] == 1000
        assert lite["metrics"]["accuracy"] == pytest.approx(keras["metrics"]["accuracy"], abs=0.005)
        assert lite["metrics"]["cross_entropy"] == pytest.approx(keras["metrics"]["loss"], abs=1e-3)

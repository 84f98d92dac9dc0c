"""PyTorch's images, besides the two that tests/lab/test_compose.py builds."""

import pytest

from tests.lab.test_images import build  # noqa: F401

pytestmark = [pytest.mark.docker, pytest.mark.slow, pytest.mark.timeout(3000)]

VISION = """
import io, numpy, PIL.Image, timm, torch, torchvision
PIL.Image.new("RGB", (32, 32)).save(photo := io.BytesIO(), "jpeg")
pixels = torchvision.io.decode_image(torch.frombuffer(bytearray(photo.getvalue()), dtype=torch.uint8))
kept = torchvision.ops.nms(torch.tensor([[0.0, 0, 1, 1]] * 2), torch.tensor([0.1, 0.9]), 0.5)
print(torch.version.cuda, int(kept), timm.create_model("resnet18").eval()(pixels[None] / 255).shape[1])
"""


@pytest.fixture
def run_in(docker, build):  # noqa: F811
    """Returns what the code printed, and the image's size."""

    def run(name, code, *settings):
        image = build(name, "framework=pytorch", *settings)
        platform = "linux/amd64" if name.endswith("amd64") else "linux/arm64"
        options = ["--rm", "--pull=never", "--network=none", f"--platform={platform}"]
        printed = docker("run", *options, "--entrypoint=/opt/meadow/bin/python", image, "-I", "-c", code).stdout
        print(name, size := int(docker("image", "inspect", "-f", "{{.Size}}", image).stdout))
        return printed.split(), size

    return run


@pytest.mark.parametrize("name", ["cpu-amd64", "cpu-arm64"])
def test_timm_brings_a_torchvision_that_works_and_no_second_torch(run_in, name):
    printed, size = run_in(name, VISION, "build.packages=[timm]")
    assert printed == ["None", "1", "1000"]
    assert size <= 1.27e9


def test_another_torch_in_the_users_packages_stops_the_build(build):  # noqa: F811
    with pytest.raises(AssertionError, match=r"torch==2\.5\.0"):
        build("cpu-amd64", "framework=pytorch", "build.packages=[torch==2.5.0]")


@pytest.mark.parametrize("name", ["evaluate-amd64", "evaluate-arm64", "jetson-r32.7"])
def test_a_node_that_does_not_train_itself_has_onnx_runtime_and_no_framework(run_in, name):
    code = "import importlib.util as u, meadow.client.app, onnxruntime; print(*map(u.find_spec, ['torch', 'keras']))"
    printed, size = run_in(name, code)
    assert printed == ["None", "None"]
    assert size < 450e6 or name.startswith("jetson")

"""JetPack 4 and 5 stand-ins that have the variables, entry point and working folder of NVIDIA's images."""

from pathlib import Path

import pytest

from tests.lab.practice import statuses
from tests.support import ROOT, lines_of

pytestmark = [pytest.mark.docker, pytest.mark.slow, pytest.mark.timeout(3000)]
PUBLIC = {"r32": "tensorflow/tensorflow:2.6.1", "r35": "tensorflow/tensorflow:2.11.0"}
BOARDS = ("nano-1", "xavier-1")

TASK = """
import locale, os, sys
import tensorflow as tf

def build_model(schema):
    if sys.version_info < (3, 9):  # not on the server
        assert os.environ["PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION"] == "cpp"
        assert (os.environ["LD_LIBRARY_PATH"], "/opt/vendor-site" in sys.path) == ("/usr/local/cuda/lib64:", True)
        assert locale.getpreferredencoding() == "UTF-8"
    layers = [tf.keras.Input(schema["input_shape"]), tf.keras.layers.Flatten(), tf.keras.layers.Dense(10)]
    return tf.keras.Sequential(layers)
"""


@pytest.fixture(scope="module")
def lab(lab_up, base_image, docker):
    recipe = Path(__file__).with_name("nvidia_base.Dockerfile").read_text()
    for release, public in PUBLIC.items():
        base = f"--build-arg=BASE={base_image(f'MEADOW_TEST_{release.upper()}', public)}"
        docker("buildx", "build", "--load", "--network=none", base, f"--tag=meadow-test/{release}", "-", input=recipe)
    lab = lab_up(*(f"{release}=meadow-test/{release}" for release in PUBLIC))
    lab.fleet("deploy")
    return lab


def test_both_train_and_only_the_trainer_has_the_bases_variables(lab):
    (lab.folder / "task.py").write_text(TASK)
    record = lab.fleet(
        "train", "--set=training.model=task.py", "--set=training.rounds=3", "--set=training.min_devices=2"
    )
    assert record["metrics"]["accuracy"] > 0.6
    devices = lines_of(lab.folder / "runs" / record["id"])[-1]["devices"]
    assert [devices[name]["train"]["trainer"]["tensorflow"][:4] for name in BOARDS] == ["2.6.", "2.11"]
    for name in BOARDS:
        of_the_node = lab.on(name, f"docker exec meadow.lab.{name} cat /proc/1/environ").split("\0")
        assert not [entry for entry in of_the_node if entry.startswith(("PYTHON", "PROTOCOL_BUFFERS", "LD_"))]


def test_both_pass_the_self_test_and_take_a_published_model(lab):
    tested = lab.fleet("selftest")["devices"]
    print(lab.said, (lab.folder / "selftest.md").read_text())
    assert [(tested[name]["status"], tested[name]["difference"] < 1e-3) for name in BOARDS] == [("warning", True)] * 2
    assert set(statuses(lab.fleet("publish")).values()) == {"changed"}


def test_a_jetpack_4_without_cuda_is_told_so_before_any_build(lab):
    lab.on("nano-1", "rm /etc/nvidia-container-runtime/host-files-for-container.d/cudnn.csv")
    required = "--set=devices.nano-1.training.gpu=required"
    assert lab.fleet("plan", required)["devices"]["nano-1"]["steps"] == ["install_cuda"]
    assert (
        lab.fleet("doctor", required, "--only=nano-1", status=1)["devices"]["nano-1"]["findings"][0]["code"]
        == "cuda_missing"
    )
    assert (
        "CUDA and cuDNN did not install"
        in lab.fleet("deploy", required, status=1)["devices"]["nano-1"]["error"]["message"]
    )


def test_the_nodes_python_installs_thirty_times_running(docker, base_image):
    options = ["--load", "--network=host", f"--build-arg=BUILD_BASE={base_image('MEADOW_BASE', 'debian:trixie-slim')}"]
    recipe = ["--target=python", "--tag=meadow-test/python", "--file", ROOT / "Dockerfile.client.jetson", ROOT]
    docker("buildx", "build", *options, *recipe)
    install = "/tools/bin/python /docker/install-python.py /docker/python-amd64.txt amd64 /tmp/python >/dev/null"
    script = f"for _ in $(seq 30); do {install}; echo $?; rm -rf /tmp/python; done"
    done = docker("run", "--rm", "--pull=never", "--network=host", "meadow-test/python", "sh", "-c", script)
    assert done.stdout.split() == ["0"] * 30

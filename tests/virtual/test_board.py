"""A Cortex-A53 with 1 GB, from a fresh card to a published model. Its server is a lab host. The tests share them."""

import io
import json
import subprocess
import tarfile

import numpy as np
import pytest

from fleet.config.run_request import data_path
from tests.support import lines_of, wait_for
from tests.virtual.machine import SERVER

pytestmark = [pytest.mark.docker, pytest.mark.slow, pytest.mark.timeout(7200)]
MODELS = "meadow-models/orchard/current"
CACHE = "/var/lib/docker/volumes/meadow.orchard.board/_data/cache"


def write_data(file, examples):
    with np.load(data_path("sample")) as sample:
        x, y = (np.resize(sample[name], (examples, *sample[name].shape[1:])) for name in ("x_train", "y_train"))
        np.savez(file, x_train=x, y_train=y, x_test=sample["x_test"][:200], y_test=sample["y_test"][:200])
    return file


@pytest.fixture(scope="module")
def lab(lab_up, join, tmp_path_factory):
    """After the five commands."""
    lab = lab_up("pc")
    to_server = f"guestfwd=tcp:{SERVER}:8443-cmd:socat STDIO TCP:{lab.on('server', 'hostname -i')}:8443"
    lab.board = board = join(lab, "board", 1024, [to_server])
    lab.was = board.run("command -v docker; sudo -n true 2>&1; stat -fc %T /sys/fs/cgroup; cat /proc/1/comm")
    board.run("mkdir meadow-data")
    data = write_data(tmp_path_factory.mktemp("data") / "data.npz", 1500)
    subprocess.run(["scp", "-F", board.ssh_config, data, "board:meadow-data/"], check=True)

    lab.fleet("init", "--name=orchard", "--server=server", f"--address={SERVER}", f"--ssh-config={board.ssh_config}")
    lab.edit("build", "network", "host")
    lab.edit("build", "bases", lab.bases)
    lab.edit("deploy", "gate", "20m")
    lab.edit("training", "deadline", "30m")
    lab.added = lab.fleet("add", "board")
    lab.deployed = lab.fleet("deploy")
    lab.trained = lab.fleet("train", "--set=training.rounds=2")
    lab.published = lab.fleet("publish")
    return lab


def is_online(lab):
    return lab.start("status").communicate()[0].count(" online") == 2


def published(lab):
    packed = subprocess.check_output(["ssh", "-F", lab.board.ssh_config, "board", f"tar -chC {MODELS} ."])
    with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
        return {member.name[2:]: archive.extractfile(member).read() for member in archive if member.isfile()}


def test_five_commands_take_a_bare_board_to_a_working_model(lab):
    from ai_edge_litert.interpreter import Interpreter

    assert lab.was.splitlines() == ["sudo: a password is required", "cgroup2fs", "systemd"]
    assert "arm64, 1.0 GB" in lab.added["devices"]["board"]["board"]
    assert lab.deployed["devices"]["board"]["steps"][0] == "install_docker"
    assert lab.published["devices"]["board"]["difference"] < 1e-4

    model = Interpreter(model_content=published(lab)["model.tflite"])
    model.allocate_tensors()
    [image], [scores], right = model.get_input_details(), model.get_output_details(), 0
    with np.load(data_path("sample")) as sample:
        for x, y in zip(sample["x_test"][:200], sample["y_test"][:200], strict=True):
            model.set_tensor(image["index"], (x / np.float32(255)).reshape(image["shape"]))
            model.invoke()
            right += model.get_tensor(scores["index"]).argmax() == y
    assert right / 200 == pytest.approx(lab.trained["metrics"]["accuracy"], abs=0.006)
    assert right / 200 > 0.6


def test_it_comes_back_from_a_reboot(lab):
    boot = lab.board.wait_for_boot()
    lab.board.sudo("systemctl reboot", check=False)
    lab.board.wait_for_boot(after=boot)
    wait_for(lambda: lab.board.run("docker exec meadow.orchard.board ls /tmp/meadow-online", check=False), limit=900)
    wait_for(lambda: is_online(lab))


def test_it_comes_back_from_a_power_cut_in_mid_write_and_finishes_the_run(lab, tmp_path):
    before = published(lab)
    lab.fleet("data", "push", write_data(tmp_path / "data.npz", 30000), "--replace")
    with lab.board.losing_power_while_writing(f"{CACHE}/data/*/draft-*/x_train.npy", "meadow.client"):
        train = lab.start("train", "--set=training.rounds=2", "--set=training.model=logistic", "--out=after")
    lab.board.power_on()
    assert lab.board.run("cat unsynced", check=False) == ""

    said = train.communicate()
    assert train.returncode == 0, said
    lines = lines_of(lab.folder / "after")
    assert [line["devices"]["board"]["train"]["examples"] for line in lines] == [30000] * 2
    assert lines[-1]["metrics"]["accuracy"] > 0.7
    assert published(lab) == before
    assert lab.fleet("plan")["devices"]["board"]["status"] == "unchanged"


def test_it_passes_the_self_test(lab):
    figures = lab.fleet("selftest")["devices"]["board"]
    print(json.dumps(figures))
    assert (figures["status"], figures["difference"] < 1e-3) == ("ok", True)

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest

from meadow.process.children import free_port
from meadow.process.offline import SWITCHES
from tests.support import ROOT, lines_of, record_of, wait_for

pytestmark = pytest.mark.processes

OWN_DATA_AND_LOSS = """
import keras
import numpy as np

def load_data(path):
    table = np.loadtxt(path)
    return table[:, :2], table[:, 2]

def squared(y, predicted):
    return (y - predicted) ** 2

def build_model():
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(0.1), squared)
    return model
"""


@pytest.mark.slow
def test_own_loader_and_loss_with_the_servers_data_recorded_apart(fleet_local, tmp_path):
    import keras

    x = np.random.RandomState(0).normal(size=(300, 2))
    np.savetxt(tmp_path / "train.txt", np.c_[x, x @ [2, -3] + 1])
    np.savetxt(tmp_path / "server.txt", np.c_[x, x @ [2, -3] + 11])
    (tmp_path / "task.py").write_text(OWN_DATA_AND_LOSS)
    job = {"model": "task.py", "data": "train.txt", "rounds": 4, "epochs": 3}
    fleet_local(tmp_path, "--devices=2", "--out=run", "--set=server.data=server.txt", **job).ends_with(0)
    record = record_of(tmp_path / "run")
    assert record["metrics"] == pytest.approx({"loss": 0, "mae": 0}, abs=0.01)
    assert record["server_metrics"] == pytest.approx({"loss": 100, "mae": 10}, rel=0.01)
    assert all(line["server_metrics"] for line in lines_of(tmp_path / "run"))
    model = keras.models.load_model(tmp_path / "run/model.keras")
    assert model.predict(np.ones((1, 2))).item() == pytest.approx(0, abs=0.02)


@pytest.mark.parametrize(
    "file, content, words",
    [
        ("fleet.yaml", "training:\n  round: 3", ["fleet.yaml:2", "training.rounds"]),
        ("fleet.yaml", "training:\n  optimizer: adamm", ["fleet.yaml:2: training.optimizer", "adamm"]),
        ("data.npz", "not a zip", ["data.npz is not a whole NPZ file", "numpy.savez"]),
        ("task.py", "import keras\ndef build_model():\n    keras.Sequentail()", ["task.py:3: AttributeError"]),
    ],
)
def test_a_mistake_ends_with_status_2_its_place_and_no_run(fleet_local, folder, file, content, words):
    (folder / file).write_text(content)
    command = fleet_local(folder, "--json", "--out=run", **({"model": file} if file == "task.py" else {})).ends_with(2)
    assert [word for word in words if word not in command.err] == []
    assert json.loads(command.out)["error"]["code"] == "input"
    assert not (folder / "run").exists()


@pytest.mark.slow
def test_a_model_that_diverges_is_a_failure(fleet_local, folder):
    command = fleet_local(folder, "--devices=2", "--out=run", model="mlp", optimizer="sgd", learning_rate="1e30")
    assert "device-1, device-2: its loss is NaN" in command.ends_with(1).err
    assert record_of(folder / "run")["status"] == "failed"
    assert not (folder / "run/model.keras").exists()


@pytest.mark.slow
def test_a_required_gpu_that_is_missing_fails_loudly(fleet_local, folder):
    command = fleet_local(folder, "--devices=1", gpu="required", environment={"CUDA_VISIBLE_DEVICES": "-1"})
    assert "device-1: training.gpu is 'required', but TensorFlow sees no GPU" in command.ends_with(1).err


@pytest.mark.slow
def test_the_death_of_the_superlink_ends_the_run_resumably(fleet_local, folder):
    command = fleet_local(folder, "--devices=1", "--out=run", rounds=9999)
    wait_for(lambda: lines_of(folder / "run"))
    next(process for process in command.processes() if "--ssl-keyfile" in process.cmdline()).kill()
    assert "SuperLink was ended by SIGKILL" in command.ends_with(1).err
    assert "--resume" in command.err


@pytest.mark.slow
def test_the_classic_pair_and_the_same_job_in_meadow_learn_alike(fleet_local, launch, tmp_path):
    shutil.copytree(ROOT / "examples/classic_flower", tmp_path, dirs_exist_ok=True)
    launch(tmp_path, Path(sys.executable).with_name("fleet"), "data", "split", "sample", "--devices=2").ends_with(0)
    port = free_port()
    server = launch(tmp_path, sys.executable, "server.py", f"127.0.0.1:{port}", environment=SWITCHES)
    wait_for(lambda: any(each.laddr.port == port for each in psutil.Process(server.process.pid).net_connections()))
    for share in tmp_path.glob("shares/*/data.npz"):
        launch(tmp_path, sys.executable, "client.py", f"127.0.0.1:{port}", share, environment=SWITCHES)
    classic = float(server.ends_with(0).out)
    fleet_local(tmp_path, "--devices=2", "--out=run").ends_with(0)
    assert record_of(tmp_path / "run")["metrics"]["accuracy"] == pytest.approx(classic, abs=0.05)
    assert classic > 0.7

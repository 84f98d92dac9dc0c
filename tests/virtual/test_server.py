"""An arm64 server that loses its power while it writes a checkpoint. Its device is a lab host."""

import numpy as np
import pytest

from meadow.process.children import free_port
from meadow.runs.checkpoints import load_checkpoint
from tests.support import lines_of

pytestmark = [pytest.mark.docker, pytest.mark.slow, pytest.mark.timeout(7200)]
RUNS = "/var/lib/docker/volumes/meadow.orchard.server/_data/runs"
ROUNDS = 8

# Wide, so that a checkpoint takes a while to write.
TASK = """
import keras

def build_model():
    layers = [keras.layers.Flatten(), keras.layers.Dense(1000, "tanh"), keras.layers.Dense(10)]
    return keras.Sequential([keras.Input((28, 28, 1)), *layers])
"""
# One step on all the data each round, which plain Keras can repeat.
JOB = {"model": "wide.py", "batch_size": "full", "optimizer": "sgd", "learning_rate": 0.05, "rounds": ROUNDS}


def plain_keras(initial, data):
    import keras

    exec(TASK, task := {})
    (model := task["build_model"]()).set_weights(initial.tensors([]))
    model.compile(keras.optimizers.SGD(0.05), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    with np.load(data) as arrays:
        x, y = arrays["x_train"].reshape(-1, 28, 28, 1) / np.float32(255), arrays["y_train"]
    model.fit(x, y, batch_size=len(x), epochs=ROUNDS, verbose=0)
    return model.get_weights()


def test_the_run_carries_on_by_itself_and_ends_with_the_weights_of_plain_keras(lab_up, join, docker):
    import keras

    lab, port = lab_up("pc"), free_port()
    gateway = lab.on("pc-1", "ip route show default").split()[2]  # this machine, on the lab's own network
    server = join(lab, "box", 2048, [f"hostfwd=tcp:{gateway}:{port}-:{port}"])
    lab.fleet(
        "init", "--name=orchard", "--server=box", f"--address={gateway}:{port}", f"--ssh-config={server.ssh_config}"
    )
    lab.edit("build", "network", "host")
    lab.edit("build", "bases", lab.bases)
    lab.edit("deploy", "gate", "20m")
    lab.fleet("add", "pc-1", "--data=/data")
    assert "server-arm64" in lab.fleet("deploy")["server"]["image"]

    (lab.folder / "wide.py").write_text(TASK)
    lab.fleet("train", "--detach", *(f"--set=training.{key}={value}" for key, value in JOB.items()))
    draft, after = (f"{RUNS}/*/checkpoints/{name}" for name in (".draft-round-*", "round-000002.npz"))
    with server.losing_power_while_writing(draft, "server.preloaded_loop", after):
        pass
    server.power_on()
    assert server.run("cat unsynced", check=False) == ""

    server.run("until docker exec meadow.orchard.server ls /tmp/meadow-online.json; do sleep 5; done")
    assert lab.fleet("train", "--out=run")["status"] == "completed"
    run = lab.folder / "run"
    assert [line["round"] for line in lines_of(run)] == list(range(1, ROUNDS + 1))
    docker("cp", f"{lab.containers['pc-1']}:/data/data.npz", lab.folder)
    expected = plain_keras(load_checkpoint(run / "inputs/initial.npz"), lab.folder / "data.npz")
    for found, wanted in zip(keras.models.load_model(run / "model.keras").get_weights(), expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-5)

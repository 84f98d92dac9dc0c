import json
import shutil
import signal
import sys

import numpy as np
import pytest

from meadow.runs.checkpoints import load_checkpoint
from tests.support import ROOT, lines_of, record_of, wait_for

pytestmark = pytest.mark.processes

TASK = """
import keras
import nested_task

def build_model(schema):
    inner = nested_task.build_model()
    return keras.Sequential([keras.Input(schema["input_shape"]), keras.layers.Dropout(0.3), inner])
"""
FORKING_TASK = """
import os, time
import keras

if os.fork() == 0:
    time.sleep(600)
    os._exit(0)

def build_model(schema):
    return keras.Sequential([keras.Input(schema["input_shape"]), keras.layers.Flatten(), keras.layers.Dense(3)])
"""


def weights(run, number):
    return load_checkpoint(run / "checkpoints" / f"round-{number:06}.npz").weights


def test_kill_9_then_resume_and_extend_ends_with_the_weights_of_an_undisturbed_run(fleet_local, folder):
    shutil.copy(ROOT / "tests/trainer/nested_task.py", folder)
    (folder / "task.py").write_text(TASK)
    job = {"model": "task.py", "learning_rate": "{1: 0.01, 4: 0.003}"}
    undisturbed = fleet_local(folder, "--devices=2", "--out=calm", rounds=8, **job)  # side by side with the other
    doomed = fleet_local(folder, "--devices=2", "--out=rough", rounds=7, **job)
    wait_for(lambda: len(lines_of(folder / "rough")) >= 2, limit=400)
    doomed.kill_everything()
    assert record_of(folder / "rough")["status"] == "running"
    undisturbed.ends_with(0)

    (folder / "task.py").write_text("the run has its own copy")
    fleet_local(folder, "--resume", "--out=rough").ends_with(0)
    assert "is complete" in fleet_local(folder, "--resume", "--out=rough").ends_with(0).out
    extended = fleet_local(folder, "--resume", "--out=rough", "--json", rounds=8).ends_with(0)

    assert json.loads(extended.out) == record_of(folder / "rough")
    assert [line["round"] for line in lines_of(folder / "rough")] == list(range(1, 9))
    assert abs(weights(folder / "calm", 8) - weights(folder / "calm", 7)).max() > 1e-3
    np.testing.assert_allclose(weights(folder / "rough", 8), weights(folder / "calm", 8), atol=1e-5, rtol=0)


@pytest.mark.slow
def test_from_starts_a_new_run_with_earlier_weights(fleet_local, folder):
    fleet_local(folder, "--devices=1", "--out=runs/first").ends_with(0)
    sources = {"first": 2, "runs/first/model.keras": 2, "runs/first/checkpoints/round-000001.npz": 1}
    for index, (source, number) in enumerate(sources.items()):
        fleet_local(folder, "--devices=1", f"--out={index}", "--from", source, rounds=1, seed=7).ends_with(0)
        initial = load_checkpoint(folder / str(index) / "inputs/initial.npz").weights
        np.testing.assert_array_equal(initial, weights(folder / "runs/first", number))
    assert "in the starting weights" in fleet_local(folder, "--from=first", model="mlp").ends_with(2).err


def test_ctrl_c_stops_every_process_and_says_how_to_carry_on(fleet_local, folder):
    (folder / "task.py").write_text(FORKING_TASK)
    command = fleet_local(folder, "--devices=1", "--out=my run", rounds=9999, model="task.py")
    wait_for(lambda: lines_of(folder / "my run"))
    command.process.send_signal(signal.SIGINT)
    command.process.wait(60)
    wait_for(lambda: not command.processes(), limit=30)
    assert "fleet local --resume --out 'my run'" in command.ends_with(130).err
    assert record_of(folder / "my run")["status"] == "stopped"


@pytest.mark.slow
def test_the_death_of_the_parent_leaves_no_process(fleet_local, folder):
    (folder / "task.py").write_text(FORKING_TASK)
    command = fleet_local(folder, "--devices=1", "--out=run", rounds=9999, model="task.py")
    wait_for(lambda: lines_of(folder / "run"))
    # The server's trainer and the device's have each forked. Each of two fork servers is two processes.
    assert len(command.processes()) == 6 + 2 + 4 * (sys.platform == "linux")
    command.process.kill()
    wait_for(lambda: not command.processes(), limit=30)
    command.ends_with(-signal.SIGKILL)

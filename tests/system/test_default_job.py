import json
import re
import sys
import time
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

from meadow.process.offline import SWITCHES
from meadow.runs.checkpoints import load_checkpoint
from tests.support import ROOT, lines_of, record_of, wait_for

pytestmark = pytest.mark.processes


@pytest.fixture(scope="module")
def job(fleet_local, tmp_path_factory):
    """`fleet local` with no arguments, in an empty folder, and what its processes were doing in round 3."""
    folder, started = tmp_path_factory.mktemp("default"), time.monotonic()
    environment = {"https_proxy": "http://127.0.0.1:1", "FLWR_TELEMETRY_ENABLED": "1", "MEADOW_TRAINER_DEBUG": "1"}
    command = fleet_local(folder, environment=environment)
    run = wait_for(lambda: next(folder.glob("runs/*"), None))
    wait_for(lambda: len(lines_of(run)) >= 2 or command.process.poll() is not None)
    children = [process for process in command.processes() if process.pid != command.process.pid]
    seen = [(" ".join(child.cmdline()), child.environ(), child.net_connections()) for child in children]
    parents = {
        program: {child.ppid() for child in children if program in " ".join(child.cmdline())}
        for program in ("trainer/__main__.py", "meadow.client")
    }
    command.ends_with(0)
    seconds, pid = time.monotonic() - started, command.process.pid
    return SimpleNamespace(run=run, out=command.out, seen=seen, seconds=seconds, parents=parents, pid=pid)


def test_it_learns_and_says_where_the_model_is(job):
    record = record_of(job.run)
    assert (record["format"], record["status"], record["rounds_completed"]) == (1, "completed", 10)
    assert record["metrics"]["accuracy"] >= 0.75
    assert job.out.splitlines()[-1] == f"The model is in runs/{job.run.name}/model.keras"
    assert (job.out.count("\nRound "), job.out.count("device-3  trained on 2,000")) == (10, 10)


def test_the_final_metrics_are_those_of_the_saved_model(job):
    import keras

    with np.load(ROOT / "fleet/sample/fashion-mnist.npz") as sample:
        x, y = sample["x_test"][..., None] / 255, sample["y_test"]
    scores = keras.models.load_model(job.run / "model.keras").evaluate(x, y, verbose=0, return_dict=True)
    assert record_of(job.run)["metrics"] == pytest.approx(scores, abs=1e-5)


def test_each_device_imports_tensorflow_loads_its_data_and_traces_once(job):
    lines = lines_of(job.run)
    for name in ("device-1", "device-2", "device-3"):
        states = [line["devices"][name][op]["trainer"] for line in lines for op in ("train", "evaluate")]
        assert len({state["pid"] for state in states}) == 1
        log, trainer = (job.run / f"logs/{name}.log").read_text(), f"trainer {states[0]['pid']}"
        traces = re.findall(rf"{trainer}: traced the (\w+) step, (\d+) time", log)
        assert sorted(traces) == [("evaluate", "1"), ("train", "1")]
        loads = re.findall(rf"{trainer}: loaded the examples of (.+)", log)
        assert len(loads) == len(set(loads)) == 2  # the training part and the test part


def test_the_lines_add_up_to_the_run(job):
    total = sum(line["seconds"] for line in lines_of(job.run))
    assert total == pytest.approx(record_of(job.run)["seconds"])
    assert 0.75 * job.seconds < total < job.seconds


def test_each_devices_telemetry_accounts_for_its_round(job):
    size = 4 * len(load_checkpoint(job.run / "inputs/initial.npz").weights)
    for line in lines_of(job.run)[1:-1]:
        for cost in (device["telemetry"] for device in line["devices"].values()):
            assert set(cost["seconds"]) == {"waiting", "receiving", "preparing", "evaluating", "training", "sending"}
            assert sum(cost["seconds"].values()) == pytest.approx(line["seconds"], abs=0.01)
            assert cost["examples_per_second"] == pytest.approx(2000 / cost["seconds"]["training"], rel=0.01)
            assert size < cost["bytes_received"] < size + 5000 and size < cost["bytes_sent"] < size + 5000
            assert sys.platform != "linux" or 200e6 < cost["peak_memory_bytes"] < 650e6


def test_the_parts_are_real_and_secured(job):
    commands = [command for command, _, _ in job.seen]
    assert sum("flower.superlink:main" in line and "--enable-supernode-auth --ssl" in line for line in commands) == 1
    assert sum("meadow.client" in line for line in commands) == 3
    assert sum("trainer/__main__.py" in line for line in commands) == 4


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")
def test_tensorflow_and_the_nodes_code_are_each_loaded_once(job):
    assert len(job.parents["trainer/__main__.py"]) == len(job.parents["meadow.client"]) == 1
    assert job.pid not in job.parents["meadow.client"]
    assert "for itself" not in (job.run / "logs/preload.log").read_text()


def test_nothing_calls_out(job):
    for _, environment, connections in job.seen:
        assert environment.items() >= SWITCHES.items()
        assert {end.ip for connection in connections for end in (connection.laddr, connection.raddr) if end} <= {
            "127.0.0.1"
        }
    assert sum(c.status == psutil.CONN_LISTEN for _, _, connections in job.seen for c in connections) == 1


def test_the_folder_holds_the_run_and_no_key(job):
    assert json.loads((job.run / "schema.json").read_text())["input_shape"] == [28, 28, 1]
    assert {path.name for path in job.run.iterdir()} == {
        *("run.json", "rounds.jsonl", "schema.json", "inputs", "checkpoints", "model.keras", "logs"),
        *("devices.json", "confusion.json", "split.npy"),
    }
    assert not [path for path in job.run.rglob("*.*") if b"PRIVATE KEY" in path.read_bytes()]

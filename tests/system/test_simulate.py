import json
import shutil
import signal
import sys
from pathlib import Path

import numpy as np
import pytest

from meadow.protocol.records import CHUNK_BYTES
from meadow.runs.checkpoints import Checkpoints
from tests.support import lines_of, record_of, wait_for

pytestmark = pytest.mark.processes
JOB = {"model": "cnn", "rounds": 3, "strategy": "fedadam", "partition": "dirichlet", "fraction": 0.7, "seed": 5}


def final_weights(run):
    return Checkpoints(run / "checkpoints").newest()[0].weights


def test_one_seed_gives_the_weights_of_local_and_nothing_reaches_out(fleet_local, fleet_simulate, folder):
    fleet_local(folder, "--out=local", **JOB).ends_with(0)
    fleet_simulate(folder, "--out=simulated", "--workers=2", **JOB).ends_with(0)
    np.testing.assert_allclose(final_weights(folder / "simulated"), final_weights(folder / "local"), atol=1e-5, rtol=0)
    assert (folder / "reached-out").read_text() == "0"


@pytest.mark.slow
def test_each_user_is_a_device_on_one_trainer_and_a_stopped_run_resumes(fleet_simulate, folder):
    users = {f"user {n}": {"x": [[n % 2]] * 5, "y": [n % 2] * 5} for n in range(150)}
    (folder / "leaf.json").write_text(json.dumps({"user_data": users}))
    job = {"data": "leaf.json", "partition": "natural", "fraction": 0.1, "rounds": 9999}
    command = fleet_simulate(folder, "--out=run", "--workers=1", **job)
    wait_for(lambda: lines_of(folder / "run"))
    command.process.send_signal(signal.SIGINT)
    assert "fleet simulate --resume --out run" in command.ends_with(130).err

    devices = lines_of(folder / "run")[0]["devices"].values()
    assert (len(devices), sum("examples" in each["train"] for each in devices)) == (150, 15)
    scored = [each["evaluate"] for each in devices if each["evaluate"].get("left_out") != "no_examples"]
    assert len(scored) > 50  # a user with five rows may have no test example
    assert len({each["trainer"]["pid"] for each in scored}) == 1
    rounds = len(lines_of(folder / "run")) + 1
    fleet_simulate(folder, "--out=run", "--workers=1", "--resume", rounds=rounds).ends_with(0)
    assert record_of(folder / "run")["rounds_completed"] == rounds


@pytest.mark.slow
def test_a_signed_simulation_pins_its_devices_and_resumes(fleet_simulate, folder):
    pinned = ["--set=signed_jobs=true", "--set=devices.device-1.require=secure_aggregation"]
    job = {"model": "logistic", "secure_aggregation": "true", "privacy": "{epsilon: 3}", "rounds": 1}
    fleet_simulate(folder, "--out=run", "--workers=1", *pinned, **job).ends_with(0)
    fleet_simulate(folder, "--out=run", "--workers=1", "--resume", rounds=2, privacy="{epsilon: 5}").ends_with(0)
    for name in ("device-1", "device-2", "device-3"):
        history = json.loads((folder / "run/device-records" / name / "signed-jobs.json").read_text())
        assert history["current"]["highest"] == 2


CLUSTER = """
export RAY_USAGE_STATS_ENABLED=0 RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0 TMPDIR=$PWD/laptop
ray=$1; shift; mkdir laptop; scratch=$(mktemp -d /tmp/ray-XXXX)
# The cluster cannot see the laptop's files, as if it were another machine.
unshare --mount sh -c 'mount -t tmpfs none laptop && exec "$@"' sh "$ray" start --head --block --port=6390 \
  --num-cpus=1 --include-dashboard=false --temp-dir="$scratch" >cluster.log 2>&1 &
until grep -q "runtime started" cluster.log; do kill -0 $! || exit 9; sleep 0.2; done
"$@"; status=$?
kill $!; wait; rm -rf "$scratch"; exit $status
"""


@pytest.mark.slow
def test_it_attaches_to_a_cluster_that_has_none_of_our_files(fleet_simulate, folder):
    ray = shutil.which("ray", path=Path(sys.executable).parent)
    within = ["sh", "-c", CLUSTER, "sh", ray]
    job = {"learning_rate": 0.1, "compression": "int8"}
    fleet_simulate(folder, "--out=run", "--ray-address=127.0.0.1:6390", within=within, **job).ends_with(0)
    assert len(list(folder.glob("run/device-records/*/compression/*/*"))) == 3  # each device's residual came back
    assert record_of(folder / "run")["metrics"]["accuracy"] > 0.9


@pytest.mark.slow
def test_a_cluster_that_is_not_there_is_named(fleet_simulate, folder):
    assert (
        "cluster at 127.0.0.1:6390 cannot be" in fleet_simulate(folder, "--ray-address=127.0.0.1:6390").ends_with(2).err
    )


@pytest.mark.slow
def test_a_compressed_run_that_is_killed_or_simulated_ends_with_the_same_bits(fleet_local, fleet_simulate, folder):
    job = {"model": "mlp", "rounds": 40, "fraction": 0.7, "compression": "sparse"}
    command = fleet_local(folder, "--out=killed", **job)
    wait_for(lambda: len(lines_of(folder / "killed")) > 2)
    command.process.kill()
    command.process.wait()
    assert len(lines_of(folder / "killed")) < job["rounds"]
    fleet_simulate(folder, "--out=simulated", "--workers=2", **job).ends_with(0)
    fleet_local(folder, "--out=killed", "--resume").ends_with(0)
    assert final_weights(folder / "simulated").tobytes() == final_weights(folder / "killed").tobytes()
    assert len(list(folder.glob("simulated/device-records/*/compression/*/*"))) == 3


@pytest.mark.slow
def test_weights_that_take_several_records_pass_through_ray(fleet_simulate, folder):
    shutil.copy(Path(__file__).with_name("chunked_model.py"), folder / "model.py")
    fleet_simulate(folder, "--out=run", "--workers=1", model="model.py", learning_rate=0.05).ends_with(0)
    assert final_weights(folder / "run").nbytes > CHUNK_BYTES and record_of(folder / "run")["metrics"]["accuracy"] > 0.9

import json

import numpy as np
import pytest

from meadow.runs.checkpoints import Checkpoints
from tests.support import lines_of, record_of, wait_for

pytestmark = [pytest.mark.processes, pytest.mark.slow]


def final_weights(run):
    return Checkpoints(run / "checkpoints").newest()[0].weights


def test_local_and_simulate_give_the_plain_run_s_model_and_metrics(fleet_local, fleet_simulate, folder):
    fleet_local(folder, "--out=plain").ends_with(0)
    assert "Secure aggregation" in fleet_local(folder, "--out=local", secure_aggregation=True).ends_with(0).out
    fleet_simulate(folder, "--out=simulated", "--workers=2", secure_aggregation=True).ends_with(0)
    for run in (folder / "local", folder / "simulated"):
        np.testing.assert_allclose(final_weights(run), final_weights(folder / "plain"), atol=1e-5, rtol=0)
        assert record_of(run)["metrics"] == pytest.approx(record_of(folder / "plain")["metrics"], rel=1e-5)
        assert all(
            each["metrics"] == {}
            for device in lines_of(run)[-1]["devices"].values()
            for each in (device["train"], device["evaluate"])
        )
        assert json.loads((run / "confusion.json").read_text())["cells"]
        assert not list(run.glob("device-records/*/secure-sum/*"))


def test_a_killed_run_resumes(fleet_local, folder):
    command = fleet_local(folder, "--out=run", secure_aggregation=True, rounds=9999)
    wait_for(lambda: len(lines_of(folder / "run")) > 2)
    command.kill_everything()
    rounds = len(lines_of(folder / "run")) + 2
    fleet_local(folder, "--out=run", "--resume", secure_aggregation=False).ends_with(2)
    fleet_local(folder, "--out=run", "--resume", rounds=rounds).ends_with(0)
    assert [line.get("skipped") for line in lines_of(folder / "run")] == [None] * rounds

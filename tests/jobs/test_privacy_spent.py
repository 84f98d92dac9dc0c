"""The epsilon that a whole run states, through crashes and resumes."""

import shutil

import numpy as np
import pytest

from fleet.cli.ending import last_lines
from fleet.cli.progress import run_text
from fleet.config.run_request import Request
from fleet.local.new_run import new_run
from fleet.local.resume import resumed_run
from meadow.errors import InputError
from meadow.pins import Identity, Pins
from meadow.privacy.accountant import Steps, epsilon_of
from meadow.privacy.ledger import Ledger
from meadow.rounds.run import execute_run
from meadow.runs.history import History
from tests.meadow.rounds.scripted import PowerCut, ScriptedLink


@pytest.fixture
def job(tmp_path):
    np.savez(tmp_path / "data.npz", x=(x := np.random.default_rng(0).normal(size=(300, 2))), y=(x[:, 0] > 0) * 1)
    privacy = {"epsilon": 3, "delta": 0.05, "sampling_rate": 0.5}
    return {"data": str(tmp_path / "data.npz"), "model": "logistic", "rounds": 2, "privacy": privacy}


def resume(run, **settings):
    assignments = [f"training.{key.replace('__', '.')}={value}" for key, value in settings.items()]
    with resumed_run(Request(None, assignments, None, run.path, True, None, False)):
        execute_run(run, ScriptedLink(run.boards), run.path.parent / "server")
    return run.read()


def cut_the_power(*_):
    raise PowerCut


def test_the_stated_epsilon_holds_through_a_crash_resumes_and_a_lost_ledger(train, job, monkeypatch):
    run = train(**job)
    spent = run.result["privacy"]
    first = spent["devices"]["device-1"]
    assert (first["sampling_rate"], first["steps"], spent["delta"]) == (0.5, 4, 0.05)
    assert 2.9 < epsilon_of([Steps(0.5, first["noise"], 4)], 0.05) < spent["epsilon"] <= 3
    assert "assumes a server that follows the protocol" in run.said
    assert "Warning: training.privacy.delta is 0.05" in run.said
    assert "This run has spent epsilon 3.00" in "\n".join(last_lines(run))
    assert "epsilon 3.00 (this run only)" in run_text(run.result | {"started_from": "earlier"})

    for refused, why in [
        ({"rounds": 3}, "too little for 1 more round"),
        ({"privacy__epsilon": 2}, "has spent epsilon 3.00"),
        ({"privacy__delta": 0.5}, "delta cannot change"),
    ]:
        with pytest.raises(InputError, match=why):
            resume(run, **refused)

    with monkeypatch.context() as crash, pytest.raises(PowerCut):
        crash.setattr(History, "add_checkpoint", cut_the_power)
        resume(run, rounds=3, privacy__epsilon=4)
    assert 3.99 < (paid := run.read()["privacy"])["epsilon"] <= 4
    assert (resume(run)["status"], run.read()["rounds_completed"], run.read()["privacy"]) == ("completed", 3, paid)

    # One device is at its budget, and the other carries on.
    run.boards["device-1"].identity = Identity(run.device_records / "device-1", Pins(privacy_budget=1))
    record = resume(run, rounds=4, privacy__epsilon=5)
    assert [each["steps"] for each in record["privacy"]["devices"].values()] == [6, 8]
    assert run.read_rounds()[-1]["devices"]["device-1"]["train"]["left_out"] == "privacy_budget"
    assert (
        Ledger(run.device_records / "device-2").read().runs[record["id"]].epsilon(0.05) == record["privacy"]["epsilon"]
    )

    shutil.rmtree(run.device_records)
    failed = resume(run, rounds=5, privacy__epsilon=6)
    assert {each["left_out"] for each in failed["error"]["devices"].values()} == {"ledger_lost"}
    assert failed["privacy"] == record["privacy"]


def test_a_run_on_overlapping_windows_states_what_one_row_gets(train, tmp_path):
    rows = "".join(f"{np.sin(row):.3f},{int(row % 3 == 0)}\n" for row in range(400))
    (tmp_path / "series.csv").write_text(f"level,label\n{rows}")
    privacy = {"epsilon": 3, "sampling_rate": 0.5}
    run = train(1, data=str(tmp_path / "series.csv"), model="logistic", window=4, stride=2, rounds=1, privacy=privacy)
    assert run.result["privacy"]["examples_per_row"] == 2
    assert 5.5 < run.result["privacy"]["row_epsilon"] < 8
    assert "One row of a series is in up to 2 examples" in "\n".join(last_lines(run))


def test_a_ray_cluster_is_refused(tmp_path):
    request = Request(None, ["training.privacy.epsilon=3"], 2, tmp_path / "run", False, None, False, on_cluster=True)
    with pytest.raises(InputError, match="cannot keep the devices' ledgers"), new_run(request):
        pass

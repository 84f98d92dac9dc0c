"""Whole runs on pinned devices, which must accept all that an honest server asks."""

import json
from types import SimpleNamespace

import numpy as np
import pytest

from fleet.config.run_request import Request
from fleet.local.new_run import new_run
from fleet.local.pins import device_pins, sign_at_launch
from fleet.local.resume import resumed_run
from fleet.local.shares import share_out
from fleet.local.simulation import _pin
from meadow.client.simulation_worker import Worker
from meadow.errors import MeadowError
from meadow.privacy.ledger import Ledger
from meadow.process.trainer import Trainer
from meadow.rounds.run import execute_run
from meadow.signing.job import verified_job
from meadow.trainer.wire import Packet
from tests.jobs.comparison.conftest import blobs, fleet  # noqa: F401
from tests.meadow.rounds.scripted import ScriptedLink
from tests.signed import pinned_identities, sign_run

TASK = """import numpy as np, tensorflow as tf
def load_data(path):
    return dict(np.load(path))
def build_model():
    return tf.keras.Sequential([tf.keras.Input((4,)), tf.keras.layers.Dense(3)])
"""
MUCH = {
    **{"rounds": 2, "batch_size": {1: 16, 2: "full"}, "learning_rate": 0.1, "compression": "int8", "patience": 1},
    **{"strategy": "fedprox", "class_weight": {"1": 2}, "time_budget": 100, "compare_local": True},
}


@pytest.fixture
def data(tmp_path):
    x, y = blobs(60, 0)
    np.savez(tmp_path / "data.npz", x=x, y=y)
    return str(tmp_path / "data.npz")


@pytest.fixture
def signed_fleet(fleet, monkeypatch):  # noqa: F811
    """A fleet with a table, which signs each run and has pinned the key, until `signs` is set to False."""

    def sign_and_run(run, link, cache):
        identities = pinned_identities(fleet.folder / "records", fleet.boards, signed_jobs=fleet.signs)
        for name, board in fleet.boards.items():
            board.identity = identities[name]
        if fleet.signs:
            sign_run(run)
        execute_run(run, link, cache)

    monkeypatch.setattr("tests.jobs.comparison.conftest.execute_run", sign_and_run)
    x, y = blobs(60, 0)
    fleet.table("a", u=x[:, 0], v=x[:, 1], label=y)
    fleet.signs = True
    return fleet


def test_a_signed_run_trains_once_and_its_trainer_is_not_told_of_the_records(train, data, tmp_path, monkeypatch):
    (tmp_path / "task.py").write_text(TASK)
    ask, told = Trainer.ask, []
    monkeypatch.setattr(Trainer, "ask", lambda *given, **more: (told.append(repr(more)), ask(*given, **more))[1])
    run = train(1, data=data, model="task.py", signed=True, **MUCH)
    assert json.loads(run.alone.read_text())["devices"]["device-1"]["rounds"] == run.result["model_round"]
    assert told and not [each for each in told if run.device_records.name in each or "signature" in each]

    board = run.boards["device-1"]
    replayed = next(each for each in board.received if "train" in each.header)
    assert board.answer(replayed).header["error"]["code"] == "replayed"


@pytest.mark.slow
def test_a_saved_models_description_is_the_operators(train, data, tmp_path):
    exec(TASK, task := {})
    task["build_model"]().save(tmp_path / "saved.keras")
    run = train(1, data=data, model="saved.keras", rounds=1, signed=True)
    run.blueprint.write_text(run.blueprint.read_text().replace('"linear"', '"relu"'))
    run.requeue(settings=run.read()["settings"])
    execute_run(run, ScriptedLink(run.boards), tmp_path / "cache")
    assert run.read()["error"]["devices"]["device-1"]["left_out"] == "other_architecture"


@pytest.mark.slow
def test_an_image_size_that_arrays_ignore_is_refused_with_its_fix(train, tmp_path):
    np.savez("images.npz", x=np.random.RandomState(0).randint(0, 255, (30, 4, 4, 1), "uint8"), y=np.arange(30) % 2)
    settings = {"data": "images.npz", "model": "logistic", "rounds": 1, "image_size": 8, "framework": "pytorch"}
    train(1, **settings)
    refusal = train(1, signed=True, ends="failed", **settings).result["error"]["devices"]["device-1"]
    assert refusal["left_out"] == "changed_settings" and "leave out training.image_size" in refusal["hint"]


def test_each_compared_model_needs_its_own_signature(signed_fleet):
    signed_fleet.signs = False
    old = signed_fleet.train()
    signed_fleet.signs = True
    new = signed_fleet.train(start_from=old, seed=5)
    assert signed_fleet.evaluate(new)["examples"] > 0
    with pytest.raises(MeadowError, match=f"the run {old.id.run} has no signature") as raised:
        signed_fleet.evaluate(new, old)
    assert "--from" in raised.value.hint
    signed_fleet.publish(old)
    verdict = signed_fleet.compare(new)["verdict"]
    assert not verdict["better"] and "no signature" in verdict["reason"] and "--if-better" in verdict["hint"]


@pytest.mark.slow
def test_a_table_may_gain_a_column_from_one_signed_run_to_the_next(signed_fleet):
    first, (x, y) = signed_fleet.train(framework="pytorch"), blobs(60, 0)
    signed_fleet.table("a", u=x[:, 0], v=x[:, 1], w=x[:, 2], label=y)
    assert signed_fleet.train(start_from=first, framework="pytorch").frozen_schema().features == ["u", "v", "w"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {"personalize": True, "strategy": "qfedavg", "fraction": 0.5},
        {"privacy": {"epsilon": 3}, "fraction": 0.5, "personalize": True, "framework": "pytorch"},
        {"privacy": {"epsilon": 3}, "evaluate_fraction": 0, "framework": "pytorch"},
        {"privacy": {"epsilon": 3}, "secure_aggregation": True, "framework": "pytorch"},
        {"secure_aggregation": True, "target": "anomalies", "model": "auto"},
    ],
)
def test_other_kinds_of_run_and_their_comparisons_are_accepted(signed_fleet, settings):
    for name in "abc":
        x, y = blobs(300, ord(name))
        signed_fleet.table(name, u=x[:, 0], v=x[:, 1], label=y)
    if "target" in settings:
        for name in "abc":
            signed_fleet.table(name, u=blobs(300, ord(name))[0][:, 0], v=range(300, 0, -1), label=[0] * 290 + [1] * 10)
    first = signed_fleet.train(rounds=2, **settings)
    second = signed_fleet.train(start_from=first, **settings)
    assert not signed_fleet.evaluate(second, first)["left_out"]
    assert "signed" not in first.rounds.read_text() + second.rounds.read_text() + json.dumps(
        first.read().get("personal")
    )


def test_a_one_machine_run_is_signed_anew_at_each_launch_and_keeps_its_pins(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    wanted = ["signed_jobs=true", "devices.device-2.privacy_budget=4", "devices.device-2.require=privacy"]
    with new_run(Request(None, wanted, 2, tmp_path / "run")) as run:
        first = verified_job((pins := sign_at_launch(run)) and run.read()["signature"], pins)
    with resumed_run(Request(None, ["training.rounds=12"], out=run.path, resume=True)) as run:
        pins = device_pins(run, sign_at_launch(run), {"device-1": b"its key\n"})
    job = verified_job(run.read()["signature"], two := pins["device-2"])
    assert (job.training.rounds, job.signed_at > first.signed_at, job.fleet != first.fleet) == (12, True, True)
    assert (two.privacy_budget, two.require, two.roster) == (4, ["privacy"], {"device-1": "its key"})
    assert (pins["device-1"].privacy_budget, Ledger(run.device_records / "device-2").read().total()) == (None, 0)


@pytest.mark.slow
def test_a_simulations_worker_answers_with_each_devices_own_pins_and_key(train, data, tmp_path):
    wanted = ["signed_jobs=true", "devices.device-1.privacy_budget=4", f"training.data={data}", "framework=pytorch"]
    wanted += ["training={rounds: 2, model: logistic, secure_aggregation: true, privacy: {epsilon: 3}}"]
    np.savez(data, **dict(zip("xy", blobs(600, 0), strict=True)))
    with new_run(Request(None, wanted[::-1], 3, tmp_path / "run")) as run:
        share_out(run, shares := tmp_path / "work/data", tmp_path / "decoded", lambda: None, lambda: None)
        _pin(run, shares)
        worker, place = Worker(shares), {"shares": str(shares), "records": str(run.device_records)}

        def board(name):
            return SimpleNamespace(
                online=True, answer=lambda sent: worker.answer(name, Packet(sent.header | place, sent.blobs))
            )

        execute_run(run, ScriptedLink({name: board(name) for name in run.local_devices()}), tmp_path / "cache")
    assert (run.read()["error"], run.read()["rounds_completed"]) == (None, 2)
    assert len(list(run.device_records.glob("*/signed-jobs.json"))) == 3

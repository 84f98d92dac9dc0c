"""`personalize`, on three devices. The third has its labels the other way round, so no shared model suits it."""

import json

import numpy as np
import pytest

from fleet.config.resuming import has_more_to_do
from meadow.client.device import Device
from meadow.client.device_store import KEPT_RUNS, DeviceStore
from meadow.errors import InputError
from meadow.protocol.replies import Failure
from meadow.rounds.run import execute_run
from meadow.runs.checkpoints import Checkpoints
from tests.meadow.rounds.scripted import ScriptedLink

JOB = {"model": "logistic", "rounds": 3, "epochs": 3, "learning_rate": 0.1, "personalize": True, "grace": 0.1}


def write_data(folder, flip_test=False):
    random, paths = np.random.default_rng(0), {}
    for name, sign in (("a", 1), ("b", 1), ("odd", -1)):
        x = random.normal(size=(300, 2)).astype("float32")
        y = (sign * x[:, 0] > 0).astype(int)
        paths[name] = folder / f"{name}-{flip_test}.npz"
        np.savez(paths[name], x_train=x[:200], y_train=y[:200], x_test=x[200:], y_test=y[200:] ^ flip_test)
    return paths


def accuracy_of(weights, path):
    data = np.load(path)
    return ((data["x_test"] @ weights[:4].reshape(2, 2) + weights[4:]).argmax(1) == data["y_test"]).mean()


def test_a_device_that_differs_gets_its_own_model_and_every_figure_is_true(train, tmp_path):
    paths = write_data(tmp_path)
    run = train(paths, compare_local=True, **JOB)
    odd, shared = run.result["personal"]["odd"], Checkpoints(run.checkpoints).newest()[0].weights
    stored = np.load(run.personal_weights("odd"))
    assert (odd["chosen"], odd["examples"], stored["round"]) == ("personal", 100, 3)
    assert (
        odd["shared"]["accuracy"] == pytest.approx(accuracy_of(shared, paths["odd"]))
        and odd["shared"]["accuracy"] < 0.5
    )
    assert odd["personal"]["accuracy"] == pytest.approx(accuracy_of(stored["weights"], paths["odd"]))
    assert odd["personal"]["accuracy"] > 0.9
    assert odd["alone"] == json.loads(run.alone.read_text())["devices"]["odd"]["alone"]
    for name, entry in run.result["personal"].items():
        assert run.personal_weights(name).exists() == (entry["chosen"] == "personal")


def test_the_shared_model_is_unchanged_and_no_personal_weights_are_sent(train, tmp_path):
    paths, replies = write_data(tmp_path), []
    run = train(paths, faults={"odd": lambda _, reply: replies.append(reply) or reply}, compression="int8", **JOB)
    plain = train(paths, compression="int8", **JOB | {"personalize": False})
    assert np.array_equal(*(Checkpoints(each.checkpoints).newest()[0].weights for each in (run, plain)))
    assert "personal" not in plain.result and not plain.personal.exists()
    assert [reply.blobs for reply in replies if "personalize" in reply.header] == [{}]


def test_test_data_takes_no_part_in_the_choice(train, tmp_path):
    first, second = (train(write_data(tmp_path, flip), **JOB).result["personal"] for flip in (False, True))
    for name in first:
        assert (first[name]["chosen"], first[name]["validation"]) == (
            second[name]["chosen"],
            second[name]["validation"],
        )
        assert first[name]["personal"]["accuracy"] == pytest.approx(1 - second[name]["personal"]["accuracy"])


def test_a_resume_reaches_the_device_that_was_missed_and_forgets_what_is_out_of_date(train, tmp_path):
    def leave(board, reply):
        board.online = "personalize" not in reply.header
        return reply if board.online else Failure("offline", "it is offline")

    run = train(write_data(tmp_path), faults={"odd": leave}, **JOB)
    assert run.result["personal"]["odd"]["left_out"] == "offline" and "left out odd" in run.said
    assert has_more_to_do(run.result, run.settings())

    run.boards["odd"].online, run.boards["odd"].fault = True, lambda _, reply: reply
    execute_run(run, ScriptedLink(run.boards), tmp_path / "server")
    assert run.read()["personal"]["odd"]["chosen"] == "personal" and not has_more_to_do(run.read(), run.settings())

    before, run.boards["odd"].online = run.read()["personal"], False
    execute_run(run, ScriptedLink(run.boards), tmp_path / "server")
    assert run.read()["personal"] == before and run.personal_weights("odd").exists()

    run.update(settings=run.read()["settings"] | {"rounds": 4, "personalize": False})
    execute_run(run, ScriptedLink(run.boards), tmp_path / "server")
    assert run.read()["model_round"] == 4 and "personal" not in run.read() and not run.personal.exists()


def test_with_patience_devices_tune_the_best_round(train, tmp_path):
    run = train(write_data(tmp_path), compression="int8", **JOB | {"rounds": 30, "patience": 1, "learning_rate": 0.5})
    best = run.result["model_round"]
    assert best == run.result["rounds_completed"] - 1 == np.load(run.personal_weights("odd"))["round"]
    assert run.result["metrics"] == pytest.approx(run.read_rounds()[best - 1]["metrics"])
    assert json.loads(run.confusion.read_text())["round"] == best


def test_a_deployed_device_keeps_its_model_with_what_builds_it(train, tmp_path):
    run = train(write_data(tmp_path), **JOB | {"personalize": False})
    run.boards["odd"].device = Device(tmp_path / "state/cache", store=DeviceStore(tmp_path / "state/runs"))
    run.update(settings=run.read()["settings"] | {"personalize": True})
    execute_run(run, ScriptedLink(run.boards), tmp_path / "server")
    kept = tmp_path / "state/runs" / run.result["id"]
    files = {str(file.relative_to(kept)) for file in kept.rglob("*") if file.is_file()}
    assert files == {"odd/personal.npz", ".model/definition.json", ".model/frozen.npz"}


def test_a_store_keeps_the_newest_runs_and_takes_only_plain_names(tmp_path):
    store = DeviceStore(tmp_path)
    for run in [f"2026-{number:02}" for number in range(KEPT_RUNS + 2)] + ["1970"]:
        store.save_personal(run, "a", 1, b"", {})
    assert sorted(each.name for each in tmp_path.iterdir())[:2] == ["1970", "2026-03"]
    with pytest.raises(InputError):
        store.save_personal("1970", "../a", 1, b"", {})


@pytest.mark.slow
def test_a_scarce_label_does_not_hold_back_the_tuning_of_another(train, tmp_path):
    random, paths = np.random.default_rng(0), {name: tmp_path / f"{name}.csv" for name in ("a", "b", "odd")}
    for name, path in paths.items():
        u, v = random.normal(size=(2, 500))
        rows = np.column_stack([u, v, (u > 0) ^ (name == "odd"), v > 1.2])
        np.savetxt(path, rows, "%.4g", ",", header="u,v,hot,wet", comments="")
    run = train(paths, target="labels", label=["hot", "wet"], rounds=3, epochs=2, personalize=True)
    odd = run.result["personal"]["odd"]
    assert odd["tuning"]["method"] == "distilled"
    assert odd["personal"]["hot_accuracy"] > 0.93 and odd["personal"]["wet_accuracy"] > 0.9

"""A finished run that has lost a file is resumed correctly, or refused with every file unchanged."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from fleet.config.run_request import Request
from fleet.local.resume import resumed_run
from meadow.errors import MeadowError
from meadow.rounds.run import execute_run
from meadow.runs.checkpoints import Checkpoints
from meadow.runs.folder import RunFolder
from meadow.server.desk import Desk
from tests.meadow.rounds.scripted import ScriptedLink
from tests.support import contents, small_images

TASK = """
import keras
from sizes import HIDDEN

def build_model(schema):
    hidden = keras.layers.Dense(HIDDEN, trainable=False)
    return keras.Sequential([keras.Input(schema["input_shape"]), keras.layers.Flatten(), hidden, keras.layers.Dense(3)])
"""
STRATEGY = "from meadow.strategies import FedAvg\n\nclass Own(FedAvg):\n    pass\n"
JOB = {"data": "data.npz", "model": "task.py", "strategy": "own.py:Own", "optimizer": "sgd", "compare_local": True}
NEEDED = {
    *("run.json", "rounds.jsonl", "schema.json", "inputs/initial.npz", "inputs/frozen.npz"),
    *("inputs/code/task.py", "inputs/code/sizes.py", "inputs/strategy/own.py"),
}
HARMS = {"deleted": Path.unlink, "halved": lambda file: file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])}


@pytest.fixture
def finished(train, tmp_path):
    small_images(tmp_path / "data.npz", 40)
    for name, text in {"task.py": TASK, "sizes.py": "HIDDEN = 4\nHIDDEN = 16\n", "own.py": STRATEGY}.items():
        (tmp_path / name).write_text(text)
    return train(devices=1, rounds=6, **JOB)


def harmed(run, folder, *names, harm=Path.unlink):
    shutil.copytree(run.path, folder)
    for name in names:
        harm(folder / name)
    return RunFolder(folder)


def resume(copy, boards, rounds):
    with resumed_run(Request(assignments=[f"training.rounds={rounds}"], out=copy.path, resume=True)) as run:
        if run.read()["status"] != "completed":
            execute_run(run, ScriptedLink(boards), copy.path.parent / "server")
    assert run.read()["status"] == "completed", run.read()["error"]
    return run


def result(run):
    lines = [(line["round"], line["metrics"]) for line in map(json.loads, run.rounds.read_text().splitlines())]
    kept = [file.read_bytes() for file in (run.schema, run.devices, run.confusion, run.alone)]
    return Checkpoints(run.checkpoints).newest()[0].weights.tolist(), lines, kept


def assert_refused(copy, words, rounds=7):
    before = contents(copy.path)
    with pytest.raises(MeadowError, match=words):
        resume(copy, {}, rounds)
    assert contents(copy.path) == before


def test_any_one_file_deleted_or_cut(finished, tmp_path, monkeypatch):
    monkeypatch.setattr("meadow.rounds.server_model.ServerModel.save", lambda *_: None)  # saving is slow
    expected = result(resume(harmed(finished, tmp_path / "whole"), finished.boards, 7))
    names = {name for name in contents(finished.path) if "__pycache__" not in name}
    assert names > NEEDED | {"model.keras", "checkpoints/round-000006.npz", "logs/notices.jsonl", "alone.json"}
    for number, (name, harm) in enumerate((name, harm) for name in sorted(names) for harm in HARMS.values()):
        copy = harmed(finished, tmp_path / f"copy-{number}", name, harm=harm)
        if name in NEEDED:
            assert_refused(copy, Path(name).name)
        else:
            assert result(resume(copy, finished.boards, 7)) == expected, name


def test_losses_of_several_files(finished, tmp_path):
    import keras

    checkpoints = [f"checkpoints/{file.name}" for file in sorted(finished.checkpoints.iterdir())]
    assert_refused(harmed(finished, tmp_path / "none", "checkpoints", harm=shutil.rmtree), "no whole checkpoint")
    assert_refused(harmed(finished, tmp_path / "cut", *checkpoints, harm=HARMS["halved"]), "no whole checkpoint")
    assert_refused(harmed(finished, tmp_path / "two", *checkpoints[-2:]), "only carry on from round 4")

    # With no more rounds to train, a resume makes a lost model again, and otherwise changes nothing.
    again = resume(harmed(finished, tmp_path / "model", "model.keras", "logs/notices.jsonl"), finished.boards, 6)
    weights = [keras.models.load_model(run.model).get_weights() for run in (finished, again)]
    assert all(np.array_equal(*pair) for pair in zip(*weights, strict=True))
    before = contents((copy := harmed(finished, tmp_path / "done", *checkpoints)).path)
    assert contents(resume(copy, {}, 6).path) == before

    # A fleet's server refuses in the same way.
    copy = harmed(finished, tmp_path / "state/runs/one", "schema.json")
    before, desk = contents(copy.path), Desk(tmp_path / "state", tmp_path / "online")
    with pytest.raises(MeadowError, match=r"schema\.json is missing"):
        desk.resume("one", {})
    assert contents(copy.path) == before

    # So does its round loop after a restart, which changes only the status.
    copy = harmed(finished, tmp_path / "restarted", *checkpoints)
    copy.update(status="running")
    execute_run(copy, ScriptedLink(finished.boards), tmp_path / "server")
    assert copy.read()["error"]["code"] == "damaged"
    assert (copy.rounds.read_bytes(), copy.model.read_bytes()) == (before["rounds.jsonl"], before["model.keras"])


def test_an_empty_file_of_frozen_weights_is_made_again(train, tmp_path):
    small_images(tmp_path / "data.npz", 40)
    run = train(devices=1, rounds=1, data="data.npz", model="logistic")
    assert resume(harmed(run, tmp_path / "copy", "inputs/frozen.npz"), run.boards, 2).read()["model_round"] == 2

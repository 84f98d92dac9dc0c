import shutil

import pytest

from meadow.client.device import Device
from meadow.rounds.run import execute_run
from meadow.runs.folder import RunFolder
from tests.jobs.conftest import Board
from tests.meadow.rounds.scripted import ScriptedLink
from tests.support import ROOT, small_images


@pytest.mark.parametrize("folder", sorted(ROOT.glob("tests/stored/*/run")), ids=lambda folder: folder.parent.name)
def test_a_stored_run_is_scored_as_it_was_and_carries_on(train, tmp_path, folder):
    run, device = RunFolder(shutil.copytree(folder, tmp_path / "run")), Device(tmp_path / "cache")
    data = {name: small_images(tmp_path / f"{name}.npz", size) for name, size in (("a", 220), ("b", 240))}
    *earlier, last = run.read_rounds()
    run.rewrite_rounds(earlier)  # so that its last checkpoint is evaluated again
    run.requeue(settings=run.read()["settings"] | {"rounds": 4})
    boards = {name: Board(device, path, lambda _, reply: reply) for name, path in data.items()}
    execute_run(run, ScriptedLink(boards), tmp_path / "server")
    lines = run.read_rounds()
    assert (run.read()["status"], lines[:2], len(lines)) == ("completed", earlier, 4)
    assert lines[2]["metrics"] == pytest.approx(last["metrics"], abs=1e-5)
    assert lines[3]["metrics"]["loss"] < last["metrics"]["loss"]

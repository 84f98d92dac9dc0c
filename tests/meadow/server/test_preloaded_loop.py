import os
from contextlib import closing

import pytest

from meadow.server.launcher import Launcher
from meadow.server.roster import Roster

pytestmark = pytest.mark.processes

# Python imports this at start. It notes when the round loop's process imports Meadow's own code, after Flower.
NOTE = """
import pathlib, sys
note = pathlib.Path(%r).touch
sys.addaudithook(lambda event, facts: event == "import" and facts[0] == "meadow.rounds.run" and note())
"""


def test_the_round_loops_token_is_issued_only_once_it_has_loaded(new_run, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(NOTE % str(loaded := tmp_path / "loaded"))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    seen = []
    with closing(Launcher(tmp_path / "state", tmp_path, Roster(tmp_path), None, tmp_path)) as launcher:
        monkeypatch.setattr(launcher._control, "start_run", lambda: seen.append(loaded.exists()) or "token")
        launcher.submit(new_run())
    assert seen == [True]

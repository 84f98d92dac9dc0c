"""The ServerApp. The launcher names the run and the roster in its environment."""

import os
from pathlib import Path

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from meadow.flower.runtime_link import RuntimeLink
from meadow.server.conduct import conduct
from meadow.server.roster import Roster
from meadow.server.run_folder import RunFolder

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    run, roster, cache = (Path(os.environ[f"MEADOW_{name}"]) for name in ("RUN", "ROSTER", "CACHE"))
    folder = RunFolder(run)
    conduct(folder, RuntimeLink(grid, Roster(roster), folder.read().get("only")), cache, supervised=True)

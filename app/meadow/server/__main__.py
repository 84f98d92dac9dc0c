"""A deployed server's main process: `python -m meadow.server`. It ends if the SuperLink or nginx does."""

import argparse
import logging
import tempfile
import time
from contextlib import closing
from pathlib import Path

from meadow.errors import InputError
from meadow.server.roster import Roster
from meadow.server.run_folder import UNFINISHED, RunFolder, runs_in
from meadow.service import service

log = logging.getLogger("meadow.server")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m meadow.server", description="Run a Meadow server.")
    parser.add_argument("--state", required=True, type=Path, help="the folder that holds tls/, roster/ and runs/")
    parser.add_argument("--port", type=int, default=8443, help="the port that devices dial")
    parser.add_argument("--address", action="append", default=[], help="a name or address that devices dial")
    arguments = parser.parse_args()
    state = arguments.state.absolute()
    with service(), tempfile.TemporaryDirectory() as scratch:
        from meadow.server.launcher import Door, Launcher

        door = Door(arguments.port, arguments.address)
        with closing(Launcher(state, Path(scratch), Roster(state / "roster"), door, logs=None)) as launcher:
            for folder in ("roster", "runs"):
                (state / folder).mkdir(exist_ok=True)
            launcher.start()
            log.info("Listening on port %d", door.port)
            while True:
                if run := next(filter(_is_unfinished, runs_in(state / "runs")), None):
                    with run.locked():
                        if run.read()["status"] == "running":  # the time that we were down is no round's
                            run.update(launched=time.time())
                        log.info("Training %s", run.path.name)
                        launcher.submit(run)
                        while launcher.tend():
                            time.sleep(0.5)
                launcher.tend()
                time.sleep(0.5)


def _is_unfinished(run: RunFolder) -> bool:
    try:
        return run.read()["status"] in UNFINISHED
    except InputError:  # one damaged folder must not keep the server down
        return False


if __name__ == "__main__":
    main()

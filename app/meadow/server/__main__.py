"""A deployed server's main process: `python -m meadow.server`. It ends if the SuperLink or nginx does."""

import argparse
import logging
import math
import tempfile
import time
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from meadow.files import write_json
from meadow.live.operation import unfinished_operations
from meadow.live.state import ServerState
from meadow.monitoring.monitor import Monitor, monitoring
from meadow.process.main_process import main_process
from meadow.runs.folder import read_runs
from meadow.runs.record import UNFINISHED
from meadow.schedule.scheduler import Scheduler
from meadow.server.desk import ONLINE
from meadow.server.roster import Roster
from meadow.server.workload import Workload

if TYPE_CHECKING:  # it imports Flower, which must first be kept offline
    from meadow.server.launcher import Launcher

TICK = 0.5
LISTED_A_SECOND = 200  # a large fleet's online devices are listed less often than at each tick
SLOWEST_LISTING = 5.0

log = logging.getLogger("meadow.server")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m meadow.server", description="Run a Meadow server.")
    parser.add_argument("--state", required=True, type=Path, help="the folder that holds tls/, roster/ and runs/")
    parser.add_argument("--port", type=int, default=8443, help="the port that devices dial")
    parser.add_argument("--address", action="append", default=[], help="a name or address that devices dial")
    parser.add_argument("--metrics-port", type=int, help="serve Prometheus metrics on this port")
    arguments = parser.parse_args()
    if arguments.metrics_port == arguments.port:
        parser.error("--metrics-port must differ from --port")
    state = arguments.state.absolute()
    with main_process(), tempfile.TemporaryDirectory() as scratch:
        from meadow.server.launcher import Launcher, PublicEndpoint

        endpoint = PublicEndpoint(arguments.port, arguments.address)
        with (
            closing(Launcher(state, Path(scratch), Roster(state / "roster"), endpoint, logs=None)) as launcher,
            monitoring(ServerState(state), arguments.metrics_port) as monitor,
        ):
            for folder in ("roster", "runs"):
                (state / folder).mkdir(exist_ok=True)
            launcher.start()
            log.info("Listening on port %d", endpoint.port)

            _serve(ServerState(state), launcher, monitor)


def _serve(state: ServerState, launcher: "Launcher", monitor: Monitor) -> None:
    """Do what is queued, one thing at a time. When nothing is, let the schedule take a step."""
    online: list[str] = []
    listed_at = -math.inf

    def tend() -> bool:
        nonlocal listed_at
        time.sleep(TICK)
        is_busy = launcher.tend()
        if time.monotonic() - listed_at >= min(launcher.fleet_size / LISTED_A_SECOND, SLOWEST_LISTING):
            online[:], listed_at = launcher.online(), time.monotonic()
            write_json(ONLINE, online)
            monitor.observe(list(online))
        return is_busy

    workload, scheduler = Workload(state, partial(launcher.submit, unattended=True), tend), Scheduler(state)
    while True:
        launcher.preload_loop()
        tend()
        if operations := unfinished_operations(state):
            workload.operate(operations[0])
        elif runs := [run for run, record in read_runs(state.runs).items() if record["status"] in UNFINISHED]:
            workload.train(runs[0])
        else:
            scheduler.advance(online)


if __name__ == "__main__":
    main()

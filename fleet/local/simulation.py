"""`fleet simulate`: the run's devices take turns on a few workers of Flower's Simulation Runtime."""

import os
import time
from collections.abc import Callable
from pathlib import Path

from fleet.cache import data_cache, feature_cache
from fleet.local.pins import device_pins, is_pinned, sign_at_launch
from fleet.local.session import TICK
from fleet.local.shares import share_out
from fleet.local.workspace import workspace
from meadow.client.simulated_pins import key_path, write_simulated_pins
from meadow.errors import InputError, MeadowError
from meadow.keys import device_key, public_line
from meadow.privacy.spending import STORED_UPDATE
from meadow.process.children import Child, describe_exit, supervised_command
from meadow.process.threads import thread_limits
from meadow.runs.folder import RunFolder
from meadow.runs.record import UNFINISHED

MOST_WORKERS = 4  # the default's upper limit, since each worker loads the framework
LEAVING_TIME = 10.0
SHORT_PATH = Path("/tmp")  # Ray's sockets lie deep in its folder, and a socket's path is limited to about 100 bytes


def simulate(run: RunFolder, on_tick: Callable[[], None], workers: int | None, ray_address: str | None) -> None:
    if ray_address and is_pinned(run):
        problem = "a Ray cluster's machines cannot be pinned, which signed_jobs, privacy_budget and require need"
        raise InputError(problem, "Leave out --ray-address, or those keys.")
    with (
        workspace() as work,
        workspace(SHORT_PATH) as scratch,
        data_cache(work / "decoded") as cache,
        feature_cache(work / "features"),
    ):
        share_out(run, work / "data", cache, on_tick, meanwhile=lambda: None)
        if is_pinned(run):
            _pin(run, work / "data")
        workers = min(workers or min(os.cpu_count() or 1, MOST_WORKERS), len(run.local_devices()))
        options = [f"--run={run.path}", f"--shares={work / 'data'}", f"--scratch={scratch}", f"--workers={workers}"]
        options += [f"--ray-address={ray_address}"] if ray_address else []
        command = supervised_command("meadow.simulation.__main__:main", *options)
        child = Child(command, run.logs / "simulation.log", thread_limits(workers, run.framework))
        try:
            while child.status() is None and run.read()["status"] in UNFINISHED:
                on_tick()
                time.sleep(TICK)
            on_tick()
            if (status := child.status(LEAVING_TIME)) is not None and run.read()["status"] in UNFINISHED:
                raise MeadowError(f"the simulation {describe_exit(status)}", f"See {child.log}.", "server_died")
        finally:
            child.kill()
    if run.read()["status"] == "completed":  # a model's size for each of thousands of devices
        for update in run.device_records.glob(f"*/{STORED_UPDATE}"):
            update.unlink()


def _pin(run: RunFolder, shares: Path) -> None:
    shared = sign_at_launch(run)
    names = run.local_devices() if shared.signed_jobs else []
    keys = {name: public_line(device_key(key_path(shares, name))) for name in names}
    write_simulated_pins(shares, device_pins(run, shared, keys))

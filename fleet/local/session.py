"""A one-machine run: a real SuperLink, and a real node and trainer for each device."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from fleet.cache import data_cache, feature_cache
from fleet.config.run_request import Request
from fleet.local.new_run import new_run
from fleet.local.pins import device_pins, sign_at_launch, write_pins
from fleet.local.resume import resumed_run
from fleet.local.shares import share_out
from fleet.local.workspace import workspace
from meadow.errors import MeadowError
from meadow.files import write_bytes
from meadow.keys import device_key, public_line
from meadow.process.children import Child, supervised_command
from meadow.process.forking import ForkedChild, ForkServers, start_child
from meadow.process.threads import thread_limits
from meadow.process.trainer import trainer_environment, trainer_modules, trainer_python
from meadow.runs.folder import RunFolder
from meadow.runs.record import UNFINISHED
from meadow.server.launcher import Launcher
from meadow.server.roster import Roster

TICK = 0.1
NODE_MODULES = ["meadow.client.app", "meadow.client.node"]


@contextmanager
def opened(request: Request) -> Iterator[RunFolder]:
    """Yield a new or resumed run. Record an interruption or error in its status, and raise a run's failure."""
    with (resumed_run if request.resume else new_run)(request) as run:
        try:
            yield run
        except KeyboardInterrupt:
            if run.read()["status"] in UNFINISHED:
                run.update(status="stopped")
            raise
        except MeadowError as error:
            run.fail(error)
            raise
        except OSError as error:
            run.fail(MeadowError.from_os_error(error))
            raise
        if failure := run.read()["error"]:
            raise MeadowError(**failure)
        if run.read()["status"] == "completed":
            from meadow.aggregation.finished_run import delete_spare_files  # it imports Flower, which delays the start

            delete_spare_files(run)


def train_locally(run: RunFolder, on_tick: Callable[[], None]) -> None:
    with workspace() as work, feature_cache(work / "features"), ExitStack() as stack:
        forks = stack.enter_context(ForkServers(work / "forks", run.logs / "preload.log"))
        _preload_framework(forks, run)
        roster = Roster(work / "roster")
        roster.folder.mkdir()
        launcher = stack.enter_context(closing(Launcher(work / "server", work, roster, door=None, logs=run.logs)))

        def start_server() -> None:
            launcher.start()
            launcher.preload_loop()
            _preload_framework(forks, run)  # by now, the number of devices is known
            forks.preload(NODE_MODULES, _threads_of_a_device(run))

        share_out(run, work / "data", stack.enter_context(data_cache(work / "decoded")), on_tick, start_server)
        keys = {name: public_line(device_key(work / name / "key")) for name in run.local_devices()}
        for name, pins in device_pins(run, sign_at_launch(run), keys).items():
            write_pins(work / name / "pins.json", pins)
            write_bytes(roster.path(name), keys[name])
            stack.callback(_start_node(name, work, launcher, run).kill)
        supervise_to_end(run, launcher, on_tick)


def supervise_to_end(run: RunFolder, launcher: Launcher, on_tick: Callable[[], None]) -> None:
    launcher.submit(run)
    while launcher.tend():
        on_tick()
        time.sleep(TICK)
    on_tick()


def _preload_framework(forks: ForkServers, run: RunFolder) -> None:
    """Load the framework once for all trainers, or twice if the devices need it loaded differently than the server."""
    if trainer_python() != sys.executable:
        return
    framework, modules = run.framework, trainer_modules(run.framework)
    forks.preload(modules, trainer_environment(framework))
    if run.read()["local"]["devices"]:
        forks.preload(modules, trainer_environment(framework, bool(run.settings().privacy)) | _threads_of_a_device(run))


def _threads_of_a_device(run: RunFolder) -> dict[str, str]:
    return thread_limits(len(run.local_devices()), run.framework)


def _start_node(name: str, work: Path, launcher: Launcher, run: RunFolder) -> Child | ForkedChild:
    command = supervised_command(
        "meadow.client.__main__:main",
        *("--server", launcher.address, "--ca", launcher.certificates.ca),
        *("--state", work / name, "--data", work / "data" / name, "--personal", run.personal),
        *("--records", run.device_records / name, "--pins", work / name / "pins.json"),
        *("--role", "light" if name in run.read()["local"].get("light", ()) else "train"),
    )
    return start_child(NODE_MODULES, command, run.logs / f"{name}.log", _threads_of_a_device(run))

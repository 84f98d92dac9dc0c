"""The server of `docker compose up`: `fleet local`, but behind nginx and with devices in containers of their own."""

import shutil
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from fleet.local.pins import device_pins, sign_at_launch, write_pins
from fleet.local.session import supervise_to_end
from fleet.local.shares import share_out
from meadow.errors import InputError
from meadow.files import write_bytes
from meadow.runs.folder import RunFolder
from meadow.server.launcher import Launcher, PublicEndpoint
from meadow.server.roster import Roster

# These paths and this address must match compose.yaml.
STATE = Path("/state")
SHARED = Path("/shared")  # devices only read it
ROSTER = Roster(Path("/roster"))
DOOR = PublicEndpoint(8443, ["server"])


def train_under_compose(run: RunFolder, on_tick: Callable[[], None]) -> None:
    if light := run.read()["local"].get("light"):
        hint = "Leave the role out of the config, and set MEADOW_ROLE=light for that service in compose.yaml."
        raise InputError(f"under Compose, the config cannot give {light[0]} role: light", hint)
    shutil.rmtree(SHARED / "data", ignore_errors=True)
    with (
        tempfile.TemporaryDirectory() as scratch,
        closing(Launcher(STATE, Path(scratch), ROSTER, DOOR, run.logs)) as launcher,
    ):
        write_bytes(SHARED / "ca.crt", launcher.certificates.ca.read_bytes())
        share_out(run, SHARED / "data", SHARED / "decoded", on_tick, meanwhile=launcher.start)
        _wait_for_keys(run.local_devices(), run.settings().grace)
        shared, pinned = sign_at_launch(run), dict[str, bytes]()

        def pin() -> None:
            for name, pins in device_pins(run, shared, pinned).items():
                write_pins(SHARED / "pins" / f"{name}.json", pins)

        def tick() -> None:
            if shared.signed_jobs and (new := set(ROSTER.names()) - set(pinned)):
                pinned.update({name: ROSTER.path(name).read_bytes() for name in new})
                pin()
            on_tick()

        pin()
        tick()
        supervise_to_end(run, launcher, tick)


def _wait_for_keys(names: list[str], limit: float) -> None:
    """Wait up to `limit` seconds for each device to make its key. Slower devices join a later round."""
    ends = time.monotonic() + limit
    while set(names) - set(ROSTER.names()) and time.monotonic() < ends:
        time.sleep(0.1)

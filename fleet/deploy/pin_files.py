"""Writes a device's pins, and starts its ledger, over SSH."""

from pathlib import PurePosixPath

from fleet.exec_rpc import ledger
from fleet.facts.docker_state import Container
from fleet.hosts.disk import flush
from fleet.hosts.host import Host
from fleet.hosts.names import LEDGER_LABEL, PINS, RECORDS, STATE, Names
from meadow.errors import MeadowError
from meadow.pins import Pins

LIMIT = 120
FILE = PurePosixPath(PINS).name


def write_pins(host: Host, container: Container, pins: Pins) -> None:
    """A running node reads the file for each request, so there it is replaced by a rename."""
    is_running, content = container.state == "running", pins.model_dump_json(indent=1).encode()
    host.docker.write_files(container.name, STATE, {f"{FILE}.new" if is_running else FILE: content})
    if is_running:
        list(host.docker.execute(container.name, ["mv", "-T", f"{PINS}.new", PINS], LIMIT))
    flush(host)
    if host.docker.read_files(container.name, PINS).get(FILE) != content:
        raise MeadowError("its pins could not be written", "Check its disk, and run fleet deploy.", "host")


def start_ledger(host: Host, container: Container) -> None:
    ledger(host, container.name).ask("create", records=RECORDS)


def mark_ledger(host: Host, names: Names) -> None:
    """Record on the host that the device has had a ledger. The mark is an empty volume, which outlasts its own."""
    host.docker.create_volume(names.ledger_mark, labels={LEDGER_LABEL: f"{names.fleet}/{names.host}"})

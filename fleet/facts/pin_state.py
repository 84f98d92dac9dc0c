"""Facts about a device's pins, key and ledger. They come from the device over SSH, and never from the server."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import load_ssh_public_key

from fleet.config.sections import Fleet
from fleet.facts.docker_state import Container
from fleet.facts.survey import fleet_containers
from fleet.hosts.host import Host
from fleet.hosts.names import LEDGER_LABEL, PINS, RECORDS, STATE, Names
from fleet.hosts.pool import HostPool
from meadow.errors import MeadowError
from meadow.pins import Pins, parse_pins
from meadow.privacy.ledger import Ledger
from meadow.signing.sshsig import without_comment

LEDGER = str(Ledger(Path(RECORDS)).path)


@dataclass(frozen=True)
class PinState:
    container: Container | None = None
    stored: Pins | None = None  # None if the file is missing or damaged
    key: str | None = None  # its own public key
    has_volume: bool = False
    has_ledger: bool = False
    ledgers: frozenset[str] = frozenset()  # the devices that have had a ledger on this host

    @property
    def is_pinned(self) -> bool:
        return self.container is not None and self.container.is_pinned

    @property
    def pins(self) -> Pins | None:
        """The pins that the node obeys. A node without pins runs the server's code, which could write that file."""
        return self.stored if self.is_pinned else None

    @property
    def signed(self) -> Pins | None:
        """The pins, if the server has had no way to write them."""
        has_signed_image = self.container is not None and self.container.takes_signed_jobs
        return self.pins if has_signed_image and self.pins and self.pins.signed_jobs else None


PinStates = dict[str, PinState | MeadowError]


def look_at_pins(host: Host, fleet: Fleet) -> PinState:
    names = Names(fleet.slug, host.name)
    container = fleet_containers(host, fleet).get(names.current)
    if container is None and host.run("command -v docker").status:
        return PinState()
    volumes = {each["Name"]: each["Labels"] or {} for each in host.docker.volumes()["Volumes"] or ()}
    marked = (labels.get(LEDGER_LABEL, "").partition("/") for labels in volumes.values())
    ledgers = frozenset(device for slug, _, device in marked if slug == fleet.slug)
    if container is None:
        return PinState(has_volume=names.volume in volumes, ledgers=ledgers)
    stored, key, ledger = (_read(host, container.name, path) for path in (PINS, f"{STATE}/key.pub", LEDGER))
    pins = None
    with suppress(ValueError):
        pins = parse_pins(stored or b"")
    return PinState(container, pins, key_line(key), True, ledger is not None, ledgers)


def read_pin_states(pool: HostPool, names: Iterable[str] | None = None) -> PinStates:
    return pool.each(pool.fleet.devices if names is None else names, lambda host: look_at_pins(host, pool.fleet))


def key_line(content: bytes | None) -> str | None:
    with suppress(ValueError, UnsupportedAlgorithm):
        load_ssh_public_key(content or b"")
        return without_comment((content or b"").decode())
    return None


def _read(host: Host, container: str, path: str) -> bytes | None:
    return host.docker.read_files(container, path).get(Path(path).name)

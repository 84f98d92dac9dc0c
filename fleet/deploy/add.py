"""`fleet add`: inspects new devices, and writes them into fleet.yaml."""

import ipaddress
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from fleet.config.address import means_the_caller
from fleet.config.document import Document
from fleet.config.edit import Editor
from fleet.config.load import validate
from fleet.config.sections import SERVER, Device, Fleet
from fleet.deploy.findings import data_findings
from fleet.facts.machine import Machine
from fleet.facts.survey import look_at_machine
from fleet.hosts.host import Host
from fleet.hosts.outcome import Outcome
from fleet.hosts.pool import HostPool
from fleet.images.recipe import choose_recipe, is_too_small_to_train
from fleet.ssh.login import public_key
from fleet.ssh.resolve import resolve
from meadow.errors import InputError, MeadowError

DEFAULT_DATA = "~/meadow-data"
TOO_SMALL = [
    "It has too little memory for a framework, so it has role: evaluate, and will score the model.",
    "With role: light, it trains logistic, mlp, or dense layers on a frozen backbone.",
]
AUTHORISE = """cd; umask 077; mkdir -p .ssh; file=.ssh/authorized_keys; touch $file
grep -qF -- "$2" $file || { [ -z "$(tail -c 1 $file)" ] || echo; printf '%s\\n' "$1"; } >>$file"""


@dataclass(frozen=True)
class Newcomers:
    """The devices to add, as given on the command line."""

    logins: Sequence[str]
    name: str | None
    keys: dict[str, object]  # config keys that every new device gets: data, tags, role, image, base
    install_key: bool


def add_devices(crew: HostPool, file: Path, newcomers: Newcomers) -> tuple[dict[str, Outcome], str | None]:
    """Add the devices to the file. Return each one's result, and the server's address if this call found it."""
    fleet, editor = crew.fleet, Editor(file)
    logins = _name_each(fleet, newcomers)
    entries = {name: {"ssh": login, **newcomers.keys} for name, login in logins.items() if name not in fleet.devices}
    devices: dict[str, Device] = fleet.devices | validate(Document({"devices": entries}), ()).fleet.devices

    def look(host: Host) -> Machine:
        machine = look_at_machine(host, devices[host.name].data)
        if (
            host.name in entries
            and is_too_small_to_train(machine)
            and not entries[host.name].keys() & {"image", "base"}
        ):
            entries[host.name].setdefault("role", "evaluate")
        role = entries.get(host.name, {}).get("role", devices[host.name].role)
        choose_recipe(machine, devices[host.name].model_copy(update={"role": role}), fleet.build, fleet.framework)
        if newcomers.install_key:
            _install_key(host, fleet)
        return machine

    for name, login in logins.items():
        crew.enlist(name, login)
    results, machines = {}, crew.each(logins, look)
    for name, machine in machines.items():
        if isinstance(machine, MeadowError):
            results[name] = Outcome.of(MeadowError(f"not added: {machine.message}", machine.hint, machine.code))
            continue
        status = "added" if name in entries else "unchanged"
        if name in entries:
            editor.put("devices", name, entries[name], machine.description)
        warnings = [each.as_warning for each in data_findings(machine, name)]
        role = entries.get(name, {}).get("role", devices[name].role)
        if role != devices[name].role:
            warnings += TOO_SMALL
        text = f"{'added' if name in entries else 'listed already'}: {machine.description}"
        results[name] = Outcome(
            status, text, {"ssh": logins[name], "board": machine.description, "role": role}, warnings
        )
    seen = {logins[name]: machine for name, machine in machines.items() if isinstance(machine, Machine)}
    address = None
    if seen and fleet.server.address is None and (address := _server_address(crew, seen)):
        editor.put("server", "address", address, "what the devices dial")
    if address or any(result.status == "added" for result in results.values()):
        editor.save()
    return results, address


def name_for(login: str, taken: Collection[str]) -> str:
    """Return an unused device name from the login. The board's hostname is not used: cloned SD cards share it."""
    host = re.sub(r"^(ssh://)?(.*@)?|(?<=[^:]):\d+$", "", login).strip("[]")
    with suppress(ValueError):
        host = str(ipaddress.ip_address(host)).replace(".", "-")
    name = stem = re.sub(r"[^A-Za-z0-9_-]+", "-", host.partition(".")[0]).strip("-_")[:56] or "device"
    number = 1
    while name in taken or name == SERVER:
        name = f"{stem}-{(number := number + 1)}"
    return name


def _name_each(fleet: Fleet, newcomers: Newcomers) -> dict[str, str]:
    listed = {device.ssh: name for name, device in fleet.devices.items()}
    if name := newcomers.name:
        if len(newcomers.logins) > 1:
            raise InputError("--name is for one device", "Add them one by one, or leave it out.")
        if name == SERVER or (name in fleet.devices and fleet.devices[name].ssh != newcomers.logins[0]):
            raise InputError(f"the name {name} is taken", "Choose another.")
        return {name: newcomers.logins[0]}
    logins: dict[str, str] = {}
    for login in dict.fromkeys(newcomers.logins):
        logins[listed.get(login) or name_for(login, {*fleet.devices, *logins})] = login
    return logins


def _install_key(host: Host, fleet: Fleet) -> None:
    if (key := public_key(resolve(host.login or "", fleet.ssh_config))) is None:
        raise InputError("you have no SSH key to install", "Make one with ssh-keygen -t ed25519.")
    host.run(AUTHORISE, key, key.split()[1]).or_fail("the key could not be installed", "Check its ~/.ssh.")


def _server_address(pool: HostPool, devices: dict[str, Machine]) -> str | None:
    """Find an address for the server: the name that we reach it by, or else the IP address that SSH reports."""
    fleet = pool.fleet
    candidates: list[str] = []
    if fleet.server.ssh is None:
        for login, machine in devices.items():
            target = resolve(login, fleet.ssh_config)
            candidates += [] if target.jump or target.proxy_command else machine.connection[:1]
        candidates = [each for each in candidates if ":" not in each]  # a laptop's IPv6 address changes every day
    elif (target := resolve(fleet.server.ssh, fleet.ssh_config)).jump or means_the_caller(target.host):
        with suppress(MeadowError):
            candidates += look_at_machine(pool[SERVER]).connection[2:3]
    else:
        candidates.append(target.host)
    return next((each for each in candidates if not means_the_caller(each) and "%" not in each), None)

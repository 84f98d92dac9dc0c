"""Checks the config for the commands that use real machines, before any connection is made."""

from collections.abc import Sequence
from pathlib import Path

from fleet.config.address import endpoint, means_the_caller
from fleet.config.load import DEFAULT_FILE, Config, load_config
from fleet.config.sections import SERVER, Fleet
from fleet.config.signed_images import check_image_sources
from meadow.errors import InputError

ADDRESS_HINT = "Set server.address to the name or IP address by which the devices know the server."


def load_fleet(file: Path | None, assignments: Sequence[str] = ()) -> Config:
    if file is None and not DEFAULT_FILE.is_file():
        raise InputError(f"there is no {DEFAULT_FILE} in {Path.cwd()}", "Run fleet init, or name one with --config.")
    config = load_config(file, assignments)
    fleet = config.fleet
    if fleet.server.address and means_the_caller(endpoint(fleet.server.address).host):
        problem = f"server.address cannot be {fleet.server.address}: on a device, that means the device itself"
        raise config.mistake("server.address", problem, ADDRESS_HINT)
    if fleet.ssh_config and not Path(fleet.ssh_config).is_file():
        raise config.mistake("ssh_config", f"{fleet.ssh_config} does not exist", "Check ssh_config.")
    if fleet.build.host not in (None, SERVER, *fleet.devices):
        raise config.mistake("build.host", f"build.host cannot be {fleet.build.host!r}", "Name server or a device.")
    for name, device in fleet.devices.items():
        if name == SERVER:
            raise config.mistake(f"devices.{name}", f"a device cannot be named {SERVER}", "Rename it.")
        if device.ssh is None:
            raise config.mistake(("devices", name), f"{name} has no ssh", "Add it, as in ssh: pi@pi-1.local.")
    return config


def check_deployable(config: Config) -> None:
    fleet = config.fleet
    if not fleet.devices:
        raise InputError("the fleet has no devices", "Add one: fleet add USER@HOST --data PATH.")
    if fleet.server.address is None:
        raise config.mistake("server", "server.address is missing", ADDRESS_HINT)
    check_image_sources(config)
    for name, device in fleet.devices.items():
        if device.data is None:
            raise config.mistake(("devices", name), f"{name} has no data", "Add its path there, as in data: /data/cam.")
        if not device.has_framework and (device.image != "auto" or device.base):
            problem = f"{name} has role: {device.role}, which has an image of its own"
            raise config.mistake(("devices", name, "role"), problem, "Leave out its image and base, or the role.")
        if device.role == "light" and fleet.signed_jobs:
            problem = f"{name} has role: light, which needs a graph from the server, and signed_jobs allows none"
            raise config.mistake(("devices", name, "role"), problem, "Give it role: evaluate, or turn signed_jobs off.")


def select(fleet: Fleet, only: Sequence[str]) -> list[str]:
    """Return the hosts that `--only` names, or all hosts if it names none. The server comes first."""
    labels = {SERVER: {SERVER}} | {name: {name, *device.tags} for name, device in fleet.devices.items()}
    known = set().union(*labels.values())
    wanted = {part.strip() for given in only for part in ([given] if given in known else given.split(","))}
    if unknown := sorted(wanted - known):
        raise InputError(f"--only {unknown[0]}: no device has that name or tag", f"Use {', '.join(sorted(known))}.")
    return [name for name in labels if not wanted or labels[name] & wanted]

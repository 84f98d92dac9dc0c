"""With signed jobs, refuses a config in which the server's host makes or serves what the devices run."""

import re
from collections.abc import Iterator

from fleet.config.address import endpoint
from fleet.config.load import Config
from fleet.config.sections import SERVER, Fleet

BUILD_ELSEWHERE = "Leave out build.host to build on this machine, or name a device that is not the server's host."
SERVER_ELSEWHERE = "Name another machine in server.ssh. fleet local tries signed jobs on one machine."


def check_image_sources(config: Config) -> None:
    fleet = config.fleet
    if not fleet.signed_jobs:
        return
    if fleet.build.host == SERVER:
        problem = "signed_jobs cannot go with build.host: server, since the server would make the devices' images"
        raise config.mistake("build.host", problem, BUILD_ELSEWHERE)
    if fleet.server.ssh is None:
        problem = "signed_jobs cannot have the server on this machine, which signs jobs and supplies the images"
        raise config.mistake("signed_jobs", problem, SERVER_ELSEWHERE)
    names = {fleet.server.ssh.rpartition("@")[2].partition(":")[0]}
    names |= {endpoint(fleet.server.address).host} if fleet.server.address else set()
    for key, host in _sources(fleet):
        if _plain(host) in map(_plain, names):
            problem = (
                f"signed_jobs cannot go with {'.'.join(key)} on {host}, since the server would supply the devices' code"
            )
            raise config.mistake(key, problem, "Use a registry or an address on another machine.")


def _sources(fleet: Fleet) -> Iterator[tuple[tuple[str, ...], str]]:
    """Yield each key that names a host from which a part of an image comes, with that host."""
    if fleet.build.registry:
        yield ("build", "registry"), re.split("[:/]", fleet.build.registry)[0]
    bases: dict[tuple[str, ...], str | None] = {
        ("build", "bases", key): base for key, base in fleet.build.bases.items()
    }
    for key, base in (bases | {("devices", name, "base"): each.base for name, each in fleet.devices.items()}).items():
        if base and (registry := re.match(r"([^/:]+)(:\d+)?/", base)) and (registry[2] or "." in registry[1]):
            yield key, registry[1]
    for host in re.findall(r"://(?:[^/\s]*@)?([^/:\s]+)", " ".join(fleet.build.packages)):
        yield ("build", "packages"), host


def _plain(host: str) -> str:
    return host.lower().rstrip(".").removesuffix(".local")

"""With signed jobs, refuses a server that is the same machine as the one that builds, under another name."""

from fleet.config.sections import SERVER
from fleet.config.signed_images import BUILD_ELSEWHERE, SERVER_ELSEWHERE
from fleet.hosts.host import Host
from fleet.hosts.pool import HostPool
from meadow.errors import InputError, MeadowError

IDENTITY = "echo; echo $(cat /proc/sys/kernel/random/boot_id && readlink /proc/self/ns/net)"


def require_separate_server(pool: HostPool) -> None:
    """A host that is offline passes: nothing can be built there, or deployed without it."""
    if not pool.fleet.signed_jobs:
        return
    builder = pool.fleet.build.host
    found = pool.each(filter(None, [SERVER, builder]), _identity)
    if isinstance(server := found[SERVER], MeadowError) or not server:
        return
    if server == _identity(pool.this_machine):
        raise InputError(
            f"signed_jobs cannot have the server on this machine, as {pool[SERVER].login} is", SERVER_ELSEWHERE
        )
    if builder and found[builder] == server:
        problem = f"signed_jobs cannot go with build.host: {builder}, which is the same machine as the server"
        raise InputError(problem, BUILD_ELSEWHERE)


def _identity(host: Host) -> str:
    return host.run(IDENTITY).output.removesuffix("\n").rpartition("\n")[2]  # a login may print a greeting

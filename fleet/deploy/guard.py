"""Guards for commands that change a fleet: hold its lock, and refuse while a run is training."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from fleet.config.sections import SERVER
from fleet.exec_rpc import run_in_training, server_failure
from fleet.hosts.lock import fleet_lock
from fleet.hosts.pool import HostPool
from meadow.errors import MeadowError


@contextmanager
def changing(crew: HostPool, action: str) -> Iterator[None]:
    """Hold the fleet's lock. If it is lost, no further host is touched and the block ends with MeadowError.

    The lock has a connection of its own, since setting the server up may reconnect the usual one.
    """
    with ExitStack() as stack:
        stack.callback((server := crew.new_host(SERVER, crew.fleet.server.ssh)).disconnect)
        try:
            crew.lock = stack.enter_context(fleet_lock(server, crew.fleet.slug, action))
        except MeadowError as error:
            raise error if error.code == "locked" else server_failure(error) from None
        stack.callback(setattr, crew, "lock", None)
        yield
        crew.require_lock()


def refuse_during_run(crew: HostPool) -> None:
    try:
        run = run_in_training(crew)
    except MeadowError as error:
        problem = f"the server cannot say whether a run is training: {error.message}"
        hint = "Try again. --during-run goes ahead regardless, and any run carries on from its last round."
        raise MeadowError(problem, hint, server_failure(error).code) from None
    if run:
        hint = "Wait for it, or end it with fleet stop. With --during-run, the run carries on from its last round."
        raise MeadowError(f"the run {run['id']} is training", hint, "server_busy")

"""What must hold before a fleet is changed."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from fleet.config.model import SERVER
from fleet.hosts.crew import Crew
from fleet.hosts.lock import fleet_lock
from fleet.remote.asking import run_in_training, server_failure
from meadow.errors import MeadowError


@contextmanager
def changing(crew: Crew, action: str) -> Iterator[None]:
    """The lock has a connection of its own, since setting the server up may renew the other."""
    with ExitStack() as stack:
        stack.callback((server := crew.new_host(SERVER, crew.fleet.server.ssh)).disconnect)
        try:
            stack.enter_context(fleet_lock(server, crew.fleet.slug, action))
        except MeadowError as error:
            raise error if error.code == "locked" else server_failure(error) from None
        yield


def refuse_during_run(crew: Crew) -> None:
    if run := run_in_training(crew):
        hint = "Wait for it, or end it with fleet stop. With --during-run, the run carries on from its last round."
        raise MeadowError(f"the run {run['id']} is training", hint, "server_busy")

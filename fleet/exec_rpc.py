"""Calls a program in a container over `docker exec`. The other end is meadow/process/exec_rpc.py."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from fleet.config.sections import SERVER
from fleet.errors import last_lines
from fleet.facts.survey import look_at_engine
from fleet.hosts.host import Host
from fleet.hosts.names import Names
from fleet.hosts.pool import HostPool
from meadow.errors import MeadowError
from meadow.process.trainer import FIRST_STEP_LIMIT, START_LIMIT
from meadow.runs.record import UNFINISHED

PYTHON = ("/opt/meadow/bin/python", "-I", "-m")


class Program:
    """A Python module in a container, which answers with lines of JSON."""

    def __init__(self, host: Host, container: str, module: str, limit: float) -> None:
        self.host, self.container, self._module, self._limit = host, container, module, limit

    def ask(self, operation: str, /, **arguments: Any) -> Any:
        """Call an operation, and return its last answer."""
        return list(self.listen(operation, **arguments))[-1]

    def listen(self, operation: str, /, **arguments: Any) -> Iterator[Any]:
        """Call an operation, and yield each answer as it arrives."""
        command, answered, other_lines = [*PYTHON, self._module, operation, json.dumps(arguments)], False, []
        with self.host.reporting():
            for line in self.host.docker.execute(self.container, command, self._limit):
                if line.startswith('{"error"'):
                    raise MeadowError(**json.loads(line)["error"])
                if line.startswith('{"answer"'):
                    answered = True
                    yield json.loads(line)["answer"]
                else:
                    other_lines.append(line)
        if not answered:
            self.host.require_link()
            printed = last_lines("\n".join(other_lines))
            raise MeadowError(
                f"{self._module} gave no answer{printed}", "See fleet logs, and run fleet deploy.", "host"
            )


def probe(host: Host, container: str) -> Program:
    return Program(host, container, "meadow.client.probe", limit=START_LIMIT + FIRST_STEP_LIMIT)


def sensors(host: Host, container: str) -> Program:
    return Program(host, container, "meadow.client.sensors", limit=30)


def ledger(host: Host, container: str) -> Program:
    return Program(host, container, "meadow.client.ledger_desk", limit=120)


def desk(server: Host, container: str) -> Program:
    """Return the server's control program, which submits, follows and stops runs, and enrols devices."""
    return Program(server, container, "meadow.server.desk", limit=120)


def running_desk(crew: HostPool) -> Program:
    """Return the server's control program. Raise MeadowError if the server is not running."""
    server, name = crew[SERVER], Names(crew.fleet.slug, SERVER).current
    with as_server_failure(), server.reporting():
        container = server.docker.find(name)
    if container is None or container["State"]["Status"] != "running":
        raise MeadowError("the server is not running", "Start it with fleet deploy.", "server_down")
    return desk(server, name)


def run_in_training(crew: HostPool) -> dict[str, Any] | None:
    """Return the record of the run that is training. Raise MeadowError if a running server does not answer."""
    with (server := crew[SERVER]).reporting():
        engine = look_at_engine(server, crew.fleet)
    for container in engine.containers.values() if engine else ():  # an interrupted deploy can leave another name
        if container.device == SERVER and container.state == "running":
            run: dict[str, Any] | None = desk(server, container.name).ask("status")["run"]
            if run and run["status"] in UNFINISHED:
                return run
    return None


def server_failure(error: MeadowError) -> MeadowError:
    """Return the error as the server's. An offline server fails the command, since nothing works without it."""
    return MeadowError(
        f"the server: {error.message}", error.hint, "server_offline" if error.code == "offline" else error.code
    )


@contextmanager
def as_server_failure() -> Iterator[None]:
    try:
        yield
    except MeadowError as error:
        raise server_failure(error) from error

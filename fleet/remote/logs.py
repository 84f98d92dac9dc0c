"""`fleet logs`: the containers' logs, merged by time."""

import queue
import threading
import time
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from fleet.facts.survey import fleet_containers
from fleet.hosts.host import Host
from fleet.hosts.names import Names
from fleet.hosts.pool import HostPool
from meadow.errors import MeadowError

RETRY_EVERY = 3


class Line(NamedTuple):
    time: float  # by this machine's clock, since a board's may be years off
    host: str
    text: str


class Log:
    def __init__(self, host: Host, fleet: str) -> None:
        self._host = host
        self._container = Names(fleet, host.name).current
        self._ahead = int(host.run("date +%s").output) + 0.5 - time.time()
        self._ahead *= abs(self._ahead) > 2  # a smaller offset is measurement error
        self._newest = 0.0  # the latest line's time, by the host's clock

    def recent(self, count: int) -> list[Line]:
        """Return the last `count` lines. Call this before `follow`, even with 0: it sets where following starts."""
        output = self._host.docker.logs(self._container, timestamps=True, tail=max(count, 1))
        lines = list(self._lines(output))
        return lines if count else []

    def follow(self) -> Iterator[Line]:
        """Yield new lines for ever, and reconnect if the device reboots."""
        while True:
            try:
                with self._host.reporting():
                    options = {"timestamps": True, "stream": True, "follow": True, "since": self._newest or None}
                    for output in self._host.docker.logs(self._container, **options):
                        yield from self._lines(output, after=self._newest)
            except MeadowError:
                self._host.disconnect()
            time.sleep(RETRY_EVERY)

    def _lines(self, output: bytes, after: float = 0) -> Iterator[Line]:
        for line in output.decode(errors="replace").removesuffix("\n").split("\n") if output else ():
            stamp, _, text = line.partition(" ")
            try:
                written = datetime.fromisoformat(stamp).timestamp()
            except ValueError:  # Docker's own complaint about a log that a power cut has damaged
                written, text = self._newest, line
            if written > after or not after:
                self._newest = written
                yield Line(written - self._ahead, self._host.name, text)


def open_logs(crew: HostPool, names: Sequence[str], count: int) -> tuple[dict[str, Log | MeadowError], list[Line]]:
    lines: list[Line] = []

    def open_log(host: Host) -> Log:
        if Names(crew.fleet.slug, host.name).current not in fleet_containers(host, crew.fleet):
            raise MeadowError("it is not deployed", "Run fleet deploy.", "not_deployed")
        lines.extend((log := Log(host, crew.fleet.slug)).recent(count))
        return log

    return crew.each(names, open_log), sorted(lines, key=lambda line: line.time)


def follow_logs(logs: Sequence[Log]) -> Iterator[Line]:
    arrivals: queue.SimpleQueue[Line] = queue.SimpleQueue()

    def forward(log: Log) -> None:
        for line in log.follow():
            arrivals.put(line)

    for log in logs:
        threading.Thread(target=forward, args=(log,), daemon=True).start()
    while logs:
        yield arrivals.get()

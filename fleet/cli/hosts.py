"""What the commands for real machines share: connections, live progress, and a result for each host."""

import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TaskID, TextColumn, TimeRemainingColumn
from rich.text import Text

from fleet.cli.output import Output
from fleet.config.fleet_checks import load_fleet, select
from fleet.config.load import Config
from fleet.config.sections import SERVER
from fleet.hosts.disk import size_text
from fleet.hosts.outcome import PARTLY, Outcome, exit_status
from fleet.hosts.pool import HostPool

LINE_EVERY = 10  # seconds between progress lines, where there is no terminal for bars
COLOURS = {"failed": "red", "offline": "yellow", "warning": "yellow"}


class Narrator:
    """Prints each host's progress. Bars show only during a transfer, so that they never cover a prompt."""

    def __init__(self, console: Console) -> None:
        self._console = console
        columns = TextColumn("{task.description}", markup=False), BarColumn(), DownloadColumn(), TimeRemainingColumn()
        self._bars = Progress(*columns, console=console, transient=True)
        self._tasks: dict[str, TaskID] = {}
        self._printed_at: dict[str, float] = {}
        self._lock = threading.Lock()

    def say(self, host: str, text: str) -> None:
        self._console.print(f"{host}: {text}")

    def advance(self, host: str, what: str, done: int, total: int) -> None:
        if not self._console.is_terminal:
            if time.monotonic() - self._printed_at.setdefault(host, time.monotonic()) > LINE_EVERY:
                self._printed_at[host] = time.monotonic()
                self.say(host, f"{what}, {size_text(done)} of {size_text(total)}")
            return
        with self._lock:
            if host not in self._tasks:
                self._tasks[host] = self._bars.add_task(f"{host}: {what}", total=total, completed=done)
                self._bars.start()
            self._bars.update(self._tasks[host], completed=done)
            if done >= total:
                self._bars.remove_task(self._tasks.pop(host))
                if not self._tasks:
                    self.close()

    def close(self) -> None:
        self._bars.live.stop()


@dataclass(frozen=True)
class Session:
    """What one command works with: the config, the hosts' connections and the output."""

    config: Config
    crew: HostPool
    names: list[str]  # the hosts that --only selects, which can include the server
    output: Output
    narrator: Narrator

    @property
    def devices(self) -> list[str]:
        return [name for name in self.names if name != SERVER]


@contextmanager
def session(
    file: Path | None, assignments: Sequence[str] | None, only: Sequence[str] | None, as_json: bool, debug: bool
) -> Iterator[Session]:
    with (output := Output(as_json, debug)).command():
        config = load_fleet(file, assignments or ())
        names = select(config.fleet, only or ())
        with HostPool(config.fleet) as pool, closing(Narrator(output.console)) as watcher:
            yield Session(config, pool, names, output, watcher)


def report(output: Output, results: Mapping[str, Outcome]) -> None:
    """Print the results, and record them as the command's exit status and JSON."""
    record_results(output, results)
    if results:
        output.console.print(results_text(results))


def record_results(output: Output, results: Mapping[str, Outcome]) -> None:
    output.status = exit_status(results)
    output.document |= {
        "status": {0: "done", PARTLY: "partial"}.get(output.status, "failed"),
        "server": results[SERVER].to_json() if SERVER in results else None,
        "devices": {name: result.to_json() for name, result in results.items() if name != SERVER},
    }


def results_text(results: Mapping[str, Outcome]) -> Text:
    width = max(map(len, ["Host", *results]))
    rows = [Text(f"{'Host':{width}}  Result")] if results else []
    for name, result in results.items():
        offline = "offline: " if result.error and result.status == "offline" else ""
        first, *rest = f"{offline}{result.text}".split("\n")
        rows.append(Text.assemble((f"{name:{width}}  ", "bold"), (first, COLOURS.get(result.status, ""))))
        details = [
            *(line.removeprefix("  ") for line in rest),
            *result.lines,
            *([result.error.hint] if result.error else []),
        ]
        rows += [Text(f"{'':{width}}  {line}") for line in details]
    return Text("\n").join(rows)

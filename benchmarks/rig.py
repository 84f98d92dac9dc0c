"""A deployed Meadow without containers: the images' own entry points, nginx, TLS and device keys."""

import os
import signal
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from benchmarks.common import wait_for
from meadow.files import write_bytes
from meadow.keys import device_key, public_line
from meadow.process.children import Child, free_port, supervised_command
from meadow.runs.folder import RunFolder
from meadow.runs.record import UNFINISHED, new_run_id
from meadow.server.desk import ONLINE
from meadow.settings import Training


class Rig:
    def __init__(self, folder: Path, stack: ExitStack) -> None:
        self.folder, self._stack, self.state = folder, stack, folder / "server"
        self.port, self.ca = free_port(), self.state / "tls/ca.crt"
        self.online = folder / ONLINE.name  # the server's list of the devices that are online
        command = supervised_command("meadow.server.__main__:main", f"--state={self.state}", f"--port={self.port}")
        self.server = self._start("server", command, {"TMPDIR": str(folder)})
        stack.callback(self._stop_server)
        wait_for(lambda: "Listening" in self.server.log.read_text(), self.server)

    def add_device(self, name: str, data: Path, port: int = 0, environment: Mapping[str, str] | None = None) -> Child:
        """Start a device's node, and return its process once it has joined."""
        self._enrol(name, self.folder / name / "key")
        arguments = (f"--server=127.0.0.1:{port or self.port}", f"--ca={self.ca}", f"--state={self.folder / name}")
        node = self._start(
            name, supervised_command("meadow.client.__main__:main", *arguments, f"--data={data}"), environment
        )
        wait_for(lambda: "Connected" in node.log.read_text(), node)
        return node

    def add_swarm(self, count: int, inputs: list[int], processes: int = 1) -> None:
        """Start real nodes, as threads of few processes. They train nothing, and barely change the weights."""
        for part in range(processes):
            keys = self.folder / f"keys-{part}"
            for number in range(part, count, processes):
                self._enrol(f"node-{number}", keys / str(number))
            command = [sys.executable, "-m", "meadow.process.supervised_entry", "benchmarks.swarm:main"]
            swarm = self._start(f"swarm-{part}", [*command, f"127.0.0.1:{self.port}", self.ca, keys, *map(str, inputs)])
            wait_for(lambda swarm=swarm: "All joined" in swarm.log.read_text(), swarm)

    def train(self, on_round: Callable[[RunFolder, int], object] = lambda *_: None, **settings: object) -> RunFolder:
        """Train a run, and call `on_round` as each round's line appears. If that returns true, stop the run."""
        run, seen = RunFolder(self.state / "runs" / new_run_id()), 0
        run.path.mkdir()
        run.create(run.path.name, Training.model_validate(settings))
        while (record := run.read())["status"] in UNFINISHED or seen < record["rounds_completed"]:
            while seen < record["rounds_completed"]:
                if on_round(run, seen := seen + 1):
                    run.stop_request.touch()
            if self.server.status(wait=0.05) is not None:
                raise RuntimeError(self.server.log.read_text()[-2000:])
        if record["status"] == "failed":
            raise RuntimeError(f"{record['error']}\n{run.server_log.read_text()[-2000:]}")
        return run

    def _stop_server(self) -> None:
        """Stop the server gracefully. If killed, it would leave nginx behind, which only a container cleans up."""
        if self.server.status() is None:
            os.kill(self.server.pid, signal.SIGTERM)
            self.server.status(wait=10)

    def _enrol(self, name: str, key: Path) -> None:
        write_bytes(self.state / "roster" / f"{name}.pub", public_line(device_key(key)))

    def _start(self, name: str, command: list[str | Path], environment: Mapping[str, str] | None = None) -> Child:
        child = Child(command, self.folder / f"{name}.log", environment)
        self._stack.callback(child.kill)
        return child


@contextmanager
def rig(folder: Path) -> Iterator[Rig]:
    with ExitStack() as stack:
        yield Rig(folder, stack)

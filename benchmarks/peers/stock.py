"""A stock SuperLink with TLS and node authentication, and ordinary apps run on it."""

import json
import os
import ssl
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import httpx
from flwr.proto.control_pb2 import ListRunsRequest
from flwr.supercore.control.control_http_client import ControlHttpClient

from benchmarks.common import PROGRAMS, wait_for
from meadow.flower.control import Control
from meadow.keys import Certificates, device_key
from meadow.process.children import Child, free_port

ROUND_LIMIT = 300


class RunFailedError(RuntimeError):
    """Raised when a run fails, with the reason that Flower gives."""


class Stock:
    def __init__(self, folder: Path, stack: ExitStack) -> None:
        self._folder, self._stack, self._tls = folder, stack, Certificates(folder)
        tls, port = self._tls, free_port()
        tls.issue([])
        self._address = f"127.0.0.1:{port}"
        self._environment = {"FLWR_HOME": str(folder), "PATH": f"{PROGRAMS}{os.pathsep}{os.environ['PATH']}"}
        config = f'[superlink.bench]\naddress = "{self._address}"\nroot-certificates = "{tls.ca}"\n'
        (folder / "config.toml").write_text(config)
        self.server = self._start(
            *(PROGRAMS / "flower-superlink", "--host=127.0.0.1", f"--port={port}", "--enable-supernode-auth"),
            *("--ssl-ca-certfile", tls.ca, "--ssl-certfile", tls.server, "--ssl-keyfile", tls.server_key),
        )
        self._control = stack.enter_context(closing(Control(self._address, tls.ca)))
        self._runs = ControlHttpClient(f"https://{self._address}", verify=ssl.create_default_context(cafile=tls.ca))
        stack.callback(self._runs.close)
        wait_for(self._control.is_up, self.server)

    def add_device(self, name: str, data: Path) -> Child:
        self._control.register(name, device_key(key := self._folder / name).public_key())
        node = self._start(
            *(PROGRAMS / "flower-supernode", f"--superlink={self._address}", f"--port={free_port()}"),
            *("--root-certificates", self._tls.ca, "--auth-supernode-private-key", key, f'--node-config=data="{data}"'),
        )
        wait_for(lambda: name in self._control.online(), node)
        return node

    def add_swarm(self, count: int, pause: float) -> None:
        keys = self._folder / "keys"
        for number in range(count):
            self._control.register(f"node-{number}", device_key(keys / str(number)).public_key())
        program = (sys.executable, "-m", "meadow.process.supervised_entry", "benchmarks.peers.stock_swarm:main")
        swarm = self._start(*program, self._address, self._tls.ca, keys, str(pause))
        wait_for(lambda: "All joined" in swarm.log.read_text(), swarm)

    def submit(self, app: Path, config: str) -> None:
        command = [PROGRAMS / "flwr", "run", app, "bench", "--run-config", config]
        subprocess.run(command, env=os.environ | self._environment, check=True, stdout=subprocess.DEVNULL)

    def train(self, app: str, rounds: int, on_round: Callable[[], object] = lambda: None) -> list[dict[str, Any]]:
        """Run the app, and return the line that it wrote after each round, beginning with round 0."""
        (lines := self._folder / "lines.jsonl").write_text("")
        self.submit(Path(__file__).with_name(app), f'rounds={rounds} lines="{lines}"')
        for number in range(rounds + 1):
            wait_for(lambda done=number: self._has_written(lines, done + 1), self.server, ROUND_LIMIT)
            on_round()
        return [json.loads(line) for line in lines.read_text().splitlines()]

    def _has_written(self, lines: Path, count: int) -> bool:
        """Whether the app has written `count` lines. A failed run would look slow, so raise RunFailedError."""
        if "Run is finished" in self.server.log.read_text():  # asking sooner would add to the SuperLink's load
            with suppress(httpx.TransportError):
                for run in self._runs.ListRuns(ListRunsRequest()).run_dict.values():
                    if run.status.sub_status == "failed":
                        raise RunFailedError(run.status.details)
        return lines.read_text().count("\n") >= count

    def _start(self, *command: str | Path) -> Child:
        child = Child(command, self._folder / f"{free_port()}.log", self._environment)
        self._stack.callback(child.kill)
        return child


@contextmanager
def stock(folder: Path) -> Iterator[Stock]:
    with ExitStack() as stack:
        yield Stock(folder, stack)

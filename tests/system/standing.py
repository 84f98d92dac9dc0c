"""A deployed server and its nodes as plain processes on loopback, with the real nginx and SuperLink."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from types import SimpleNamespace

from fleet.config.load import load_config
from fleet.config.run_request import Request
from fleet.remote.operations import operate
from fleet.remote.submit import submit
from meadow.live.state import ServerState
from meadow.process.children import free_port
from meadow.runs.record import UNFINISHED
from meadow.server.desk import ONLINE, Desk
from tests.support import wait_for


class LocalDesk:
    """Stands for `fleet.exec_rpc.Program`, with no SSH or Docker between it and the desk."""

    container = "server"

    def __init__(self, state, online):
        self._state, self._desk = state, Desk(state, online)
        docker = SimpleNamespace(write_files=self._write_files)
        self.host = SimpleNamespace(reporting=nullcontext, disconnect=lambda: None, docker=docker)

    def ask(self, operation, /, **arguments):
        return list(self.listen(operation, **arguments))[-1]

    def listen(self, operation, /, **arguments):
        result = getattr(self._desk, operation)(**json.loads(json.dumps(arguments)))
        for each in result if isinstance(result, Iterator) else [result]:
            yield json.loads(json.dumps(each))

    def _write_files(self, container, folder, files):
        for name, content in files.items():
            path = self._state / name
            path.mkdir(exist_ok=True) if content is None else path.write_bytes(content)


class StandingFleet:
    """Use it in a `with`. Put each device's data in `data(name)`, and the job in `config`, and then `start`."""

    def __init__(self, folder, devices):
        assert shutil.which("nginx"), "these tests need nginx"
        self.folder, self.devices, self.port = folder, list(devices), free_port()
        self.state, self.config = ServerState(folder / "server"), folder / "fleet.yaml"
        self.server_options, self._processes = [], {}
        self.environments = {name: {} for name in ("server", *devices)}  # what a host's image and container would set
        for path in (self.state.roster, folder / "tmp", *map(self.data, devices), *map(self.models, devices)):
            path.mkdir(parents=True)
        self.desk = LocalDesk(self.state.path, folder / "tmp" / ONLINE.name)
        self.configure()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for name in list(self._processes):
            self.kill(name)

    def data(self, name):
        return self.folder / name / "data"

    def models(self, name):
        return self.folder / name / "models"

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def configure(self, **sections):
        devices = {name: {"ssh": name, "data": "/data"} for name in self.devices}
        self.config.write_text(json.dumps({"server": {"ssh": "server"}, "devices": devices} | sections))

    def start(self, *names):
        """Start these hosts, or all, and wait until the devices among them are online."""
        for name in (names := names or ("server", *self.devices)):
            environment = os.environ | {"TMPDIR": str(self.folder / "tmp"), "MEADOW_MODELS": str(self.models(name))}
            environment |= self.environments[name]
            with (self.folder / f"{name}.log").open("ab") as log:
                command = [sys.executable, "-m", *map(str, self._arguments(name))]
                self._processes[name] = subprocess.Popen(command, env=environment, stdout=log, stderr=log)
        wait_for(lambda: set(names) - {"server"} <= set(self.desk.ask("status")["online"]))

    def kill(self, name):
        """As a power cut would. The children end with their parent."""
        (process := self._processes.pop(name)).kill()
        process.wait()
        if name == "server":
            (self.folder / "tmp" / ONLINE.name).unlink(missing_ok=True)

    def train(self, *assignments, start_from=None, name=None):
        """Train the job of `config`, and return the run's folder once it has ended."""
        request = Request(self.config, assignments, start_from=start_from)
        run = self.state.run(submit(self.desk, load_config(self.config, assignments), request, None, False, name))
        wait_for(lambda: run.read()["status"] not in UNFINISHED, 500)
        return run

    def operate(self, kind, only=None, **arguments):
        return operate(self.desk, kind, arguments, only, print)

    def _arguments(self, name):
        if name == "server":
            return ["meadow.server", "--state", self.state.path, "--port", self.port, *self.server_options]
        return [
            *("meadow.client", "--server", f"127.0.0.1:{self.port}", "--ca", self.state.tls / "ca.crt"),
            *("--state", self.folder / name / "state", "--data", self.data(name), "--verbose"),
            *("--public-key", self.state.roster / f"{name}.pub"),
        ]

"""The `fleet` command, in this process, for a StandingFleet. Hosts' scripts run in this machine's shell.

Only SSH and Docker are replaced, and with Docker the check of a published model in a container.
"""

import io
import json
import tarfile
import uuid
from collections.abc import Iterator
from pathlib import Path

from typer.testing import CliRunner

from fleet.cli.main import app
from fleet.errors import Offline
from fleet.hosts.host import Host
from fleet.hosts.names import DEPLOYED_LABEL, DEVICE_LABEL, FORMAT_LABEL, SPEC_LABEL, STATE, Names
from fleet.hosts.pool import HostPool
from fleet.hosts.shells import LocalShell
from meadow.errors import MeadowError
from meadow.export.__main__ import export


class Laptop:
    def __init__(self, standing, monkeypatch):
        self.standing, self.name = standing, f"test-{uuid.uuid4().hex[:8]}"  # the name is also the lock's
        self.unreachable, self.stopped, self.export = set(), set(), export
        monkeypatch.setattr(HostPool, "new_host", lambda pool, name, login: StandInHost(self, name))
        monkeypatch.setattr("fleet.publish.publish.try_model", lambda *_: {"difference": 0.0, "runtime": "none"})
        (folder := standing.folder / "laptop").mkdir(exist_ok=True)
        monkeypatch.chdir(folder)
        self.configure()

    def configure(self, **sections):
        devices = {
            name: {"ssh": name, "data": "/data", "models": str(self.standing.models(name))}
            for name in self.standing.devices
        }
        server = {"ssh": "server", "address": "server.invalid"}  # nothing dials it
        self.standing.configure(name=self.name, server=server, devices=devices, **sections)
        Path("fleet.yaml").write_text(self.standing.config.read_text())

    def __call__(self, *arguments, status=0):
        """Return the JSON. `said` holds the text."""
        result = CliRunner().invoke(app, [*map(str, arguments), "--json", "--debug"])
        self.said = result.stderr
        assert result.exit_code == status, result.output
        return json.loads(result.stdout)

    def serving(self):
        """Return the run that each device's `current` is from."""
        files = {name: self.standing.models(name) / "current/meadow.json" for name in self.standing.devices}
        return {name: json.loads(file.read_text())["run"] if file.exists() else None for name, file in files.items()}


class StandInHost(Host):
    def __init__(self, laptop, name):
        super().__init__(name, LocalShell(), None, None)
        self._laptop = laptop

    def start(self, *arguments, **options):
        self._require_reachable()
        return super().start(*arguments, **options)

    @property
    def docker(self):
        self._require_reachable()
        return StandInDocker(self._laptop, self.name)

    def _require_reachable(self):
        if self.name in self._laptop.unreachable:
            raise Offline("it does not answer")


class StandInDocker:
    def __init__(self, laptop, host):
        self._laptop, self._host, self._state = laptop, host, "exited" if host in laptop.stopped else "running"
        self.write_files = laptop.standing.desk.host.docker.write_files

    def info(self):
        return {"ServerVersion": "26.1.5", "Architecture": "x86_64", "DockerRootDir": "/"}

    def images(self):
        return []

    def containers(self, **_):
        labels = {FORMAT_LABEL: "1", DEVICE_LABEL: self._host, SPEC_LABEL: "", DEPLOYED_LABEL: ""}
        name = Names(self._laptop.name, self._host).current
        return [{"Names": [name], "Labels": labels, "State": self._state, "Status": "Up", "Image": "image"}]

    def inspect_container(self, _):
        variables = [f"{name}={value}" for name, value in self._laptop.standing.environments[self._host].items()]
        return {"State": {"Status": self._state}, "HostConfig": {"Runtime": "runc"}, "Config": {"Env": variables}}

    find = inspect_container

    def get_archive(self, _, path):
        with tarfile.open(fileobj=(content := io.BytesIO()), mode="w") as archive:
            archive.add(self._real(path), Path(path).name)
        return [content.getvalue()], None

    def execute(self, _, command, limit):
        module, operation, arguments = command[-3], command[-2], json.loads(command[-1])
        try:
            if module == "meadow.server.desk":
                result = self._laptop.standing.desk.listen(operation, **arguments)
            elif module == "meadow.export":
                result = self._laptop.export(**arguments | {key: self._real(arguments[key]) for key in ("run", "out")})
            else:
                result = {}  # a board's sensors
            for each in result if isinstance(result, Iterator) else [result]:
                yield json.dumps({"answer": each})
        except MeadowError as error:
            yield json.dumps({"error": error.to_json()})

    def _real(self, path):
        return str(self._laptop.standing.state.path / Path(path).relative_to(STATE))

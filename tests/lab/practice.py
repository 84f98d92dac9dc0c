"""A `fleet lab`, and the `fleet` command in its folder."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from fleet.config.edit import Editor

FLEET = Path(sys.executable).with_name("fleet")
PASSWORD = "it's $(a) secret"


class Practice:
    def __init__(self, folder, cache):
        self.home = self.folder = folder
        self.ssh_config = folder / ".meadow-lab/ssh_config"
        self.environment = os.environ | {"FLEET_SUDO_PASSWORD": PASSWORD, "XDG_CACHE_HOME": str(cache)}

    def up(self, base, boards, framework=None):
        options = [f"--base={base}", "--build-network=host", *(f"--board={board}" for board in boards)]
        options += [f"--framework={framework}"] if framework else []
        self.containers = self.fleet("lab", "up", *options)["containers"]

    def describe(self, folder, bases):
        """As a user would for real boards: init and add, in a folder that is not the lab's."""
        self.folder, server = folder, ["--server=server", "--address=server.local"]
        self.fleet("init", "--name=orchard", *server, f"--ssh-config={self.ssh_config}")
        self.fleet("add", *(name for name in self.containers if name != "server"), "--data=/data")
        self.edit("build", "network", "host")
        self.edit("build", "bases", bases)

    def edit(self, section, key, value):
        editor = Editor(self.folder / "fleet.yaml")
        editor.put(section, key, value)
        editor.save()

    def start(self, *arguments, cwd=None, **environment):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        command = [FLEET, *map(str, arguments)]
        return subprocess.Popen(command, cwd=cwd or self.folder, env=self.environment | environment, **pipes)

    def fleet(self, *arguments, status=0, **options):
        """Returns the JSON. `said` holds the text."""
        process = self.start(*arguments, "--json", **options)
        document, self.said = process.communicate()
        assert process.returncode == status, self.said + document
        assert PASSWORD not in self.said + document
        assert "Traceback" not in self.said or "log:" in self.said
        return json.loads(document)

    def on(self, host, script, check=True):
        """As root, and not by SSH."""
        done = subprocess.run(
            ["docker", "exec", self.containers[host], "sh", "-c", script], capture_output=True, text=True
        )
        assert not check or done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()

    def power(self, host, on):
        subprocess.run(["docker", "start" if on else "kill", self.containers[host]], check=True, capture_output=True)

    def inspected(self, host, what):
        return self.on(host, f"docker inspect --format '{{{{{what}}}}}' meadow.orchard.{host}")

    def all_online(self):
        return self.start("status").communicate()[0].count(" online") == len(self.containers)


def read_until(process, words):
    for line in process.stdout:
        if words in line:
            return line
    pytest.fail(process.stderr.read())


def statuses(document):
    hosts = ({"server": document["server"]} if document["server"] else {}) | document["devices"]
    return {name: result["status"] for name, result in hosts.items()}

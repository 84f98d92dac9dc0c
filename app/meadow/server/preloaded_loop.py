"""The round loop's process, which can load Flower before there is a run, and then waits to be given one."""

import importlib
import json
import os
import pkgutil
import selectors
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from meadow.flower.entry_points import SERVERAPP
from meadow.flower.internals import require
from meadow.process.children import Child, open_log, supervised_command
from meadow.process.imports import without_collecting


class PreloadedLoop:
    def __init__(self, arguments: Sequence[str | Path], environment: Mapping[str, str], log: Path | None) -> None:
        """Start the process. Its output goes to `log` until it has a run."""
        theirs, ours = os.pipe()
        loaded, loading = os.pipe()  # the child closes its end once it has loaded Flower
        command = supervised_command(f"{__name__}:main", str(theirs), str(loading), *arguments)
        self.child = Child(command, log, environment, [theirs, loading])
        os.close(theirs)
        os.close(loading)
        self._run_pipe, self._loaded = os.fdopen(ours, "w"), os.fdopen(loaded)

    def wait_until_loaded(self, limit: float) -> None:
        """Wait until the child has loaded Flower or has died, for at most `limit` seconds."""
        with selectors.DefaultSelector() as selector:
            selector.register(self._loaded, selectors.EVENT_READ)
            selector.select(limit)

    def start(self, run: Path, log: Path) -> Child:
        """Give the child its run's folder and log."""
        self.child.log = log
        self._loaded.close()
        with suppress(BrokenPipeError), self._run_pipe:  # the Supervisor notices a dead child
            json.dump([str(run), str(log)], self._run_pipe)
        return self.child

    def close(self) -> None:
        self.child.kill()
        self._run_pipe.close()
        self._loaded.close()


def main() -> None:
    """Run in the child: load Flower, wait for a run, then start the ServerApp."""
    with without_collecting():
        require(*SERVERAPP.split(":"))
        serve = pkgutil.resolve_name(SERVERAPP)
        importlib.import_module("meadow.server.app")
    os.close(int(sys.argv.pop(2)))
    with os.fdopen(int(sys.argv.pop(1))) as run_pipe:
        os.environ["MEADOW_RUN"], log = json.load(run_pipe)
    with open_log(Path(log)) as output:
        for descriptor in (1, 2):
            os.dup2(output.fileno(), descriptor)
    serve()

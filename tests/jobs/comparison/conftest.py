"""A server's state and its devices, which keep their files from run to run, all in this process."""

import json

import numpy as np
import pytest

from fleet.config.load import load_config
from fleet.local.run_files import read_run_files
from meadow.client.device import Device
from meadow.live.models import store_model
from meadow.live.operation import Operation
from meadow.live.publications import Publication, editing_live
from meadow.live.state import ServerState
from meadow.operations.compare import compare
from meadow.operations.evaluate import evaluate
from meadow.rounds.run import execute_run
from meadow.runs.history import Progress
from meadow.runs.record import new_run_id
from meadow.trainer.wire import Packet
from tests.jobs.conftest import Board
from tests.meadow.rounds.scripted import ScriptedLink

QUICK = {"model": "logistic", "rounds": 1, "learning_rate": 0.05, "grace": 0.01, "min_devices": 1}


def blobs(count, seed, classes=3, noise=1.0):
    """Return points around a centre for each class."""
    random = np.random.default_rng(seed)
    y = random.integers(classes, size=count)
    return (2 * np.eye(4)[y] + noise * random.normal(size=(count, 4))).astype("float32"), y


def as_json(_, reply):
    return Packet(json.loads(json.dumps(reply.header)), reply.blobs)


class Fleet:
    def __init__(self, folder):
        self.folder, self.state, self.boards = folder, ServerState(folder / "server"), {}

    def file(self, name, suffix):
        """Return the path of a device's data. The device joins the fleet."""
        path = self.folder / f"{name}{suffix}"
        self.boards.setdefault(name, Board(Device(self.folder / name, True), path, as_json))
        return path

    def arrays(self, name, x=None, y=None, **parts):
        np.savez(self.file(name, ".npz"), **(parts or {"x": x, "y": y}))

    def table(self, name, **columns):
        rows = (",".join(map(str, row)) for row in zip(*columns.values(), strict=True))
        self.file(name, ".csv").write_text("\n".join([",".join(columns), *rows, ""]))

    def train(self, start_from=None, framework="tensorflow", **settings):
        """Train a run, and store its model. `rows` has each device's training and test rows."""
        given = (QUICK | settings).items()
        assignments = [f"training.{k}={v if isinstance(v, str) else json.dumps(v)}" for k, v in given]
        config = load_config(None, [f"framework={framework}", *assignments])
        files = read_run_files(config, start_from and str(getattr(start_from, "path", start_from)))
        files.write_to(run := self.state.run(new_run_id()))
        run.create(run.path.name, config.fleet.training, started_from=files.started_from)
        execute_run(run, ScriptedLink(self.boards), self.state.cache)
        assert run.read()["status"] == "completed", run.read()["error"]
        run.id = store_model(self.state, run)
        decoded = {name: each.device._data.datasets.get(each.data) for name, each in self.boards.items()}
        run.rows = {name: {k: part.rows for k, part in each.parts.items()} for name, each in decoded.items() if each}
        return run

    def publish(self, run, **fields):
        with editing_live(self.state) as record:
            record.publish(Publication(run=run.id.run, round=run.id.round, **fields))

    def evaluate(self, *runs, metric=None):
        return self._operate(evaluate, models=[list(run.id) for run in runs], metric=metric)

    def compare(self, run, **arguments):
        return self._operate(compare, candidate=list(run.id), **arguments)

    def _operate(self, work, **arguments):
        (operation := Operation(self.state.operations / "one")).queue(work.__name__, arguments)
        result = work(self.state, ScriptedLink(self.boards), Progress(operation), **arguments)
        return json.loads(json.dumps(result, allow_nan=False))


@pytest.fixture
def fleet(train, tmp_path):
    return Fleet(tmp_path)

"""A server and its nodes in one process. The folders and scripts are real, and exporting and checking are stand-ins."""

import json
import threading
from contextlib import contextmanager
from pathlib import Path

from meadow import formats
from meadow.delivery.checks import Finished
from meadow.delivery.messages import DELIVER
from meadow.delivery.model_folder import ModelFolder
from meadow.delivery.programs import run_script
from meadow.delivery.receiver import Receiver
from meadow.errors import MeadowError
from meadow.files import write_json
from meadow.live.events import read_events
from meadow.live.publications import Publication, editing_live, read_live
from meadow.live.state import ModelId, ServerState
from meadow.operations.deliver import deliver
from meadow.rounds.link import OFFLINE, Presence
from meadow.runs.folder import RunFolder
from meadow.runs.history import Progress
from meadow.trainer.wire import Packet


def write_export(folder, run, form="litert", quantize=None, size=100, **more):
    folder.mkdir()
    facts = {"run": run, "round": 1, "model_format": form, "quantize": quantize, **more}
    (folder / "meadow.json").write_text(json.dumps(facts, indent=2))
    (folder / "model").write_text(run * size)


@contextmanager
def reading(*folders, is_whole=lambda version, facts: (version / "model").read_text() == facts["run"] * 100):
    """Read each `current` throughout, as a user's program would, and fail if one is ever missing or partial."""
    faults, done = [], threading.Event()

    def read():
        while not done.wait(0.002):
            for folder in folders:
                try:
                    version = (folder / "current").resolve()
                    assert is_whole(version, json.loads((version / "meadow.json").read_bytes()))
                except Exception as error:
                    faults.append(error)

    (reader := threading.Thread(target=read)).start()
    try:
        yield
    finally:
        done.set()
        reader.join()
    assert not faults


class Board:
    def __init__(self, models, role="train"):
        models.mkdir(parents=True)
        self.models, self.folder, self.online = models, ModelFolder(str(models), run_script), True
        self.steps, self.fails, self.while_checking = [], set(), lambda: None
        self.answer = Receiver(models, models.parent / "runs", role, lambda: self.steps.append("rest")).answer

    @property
    def serves(self):
        current = self.folder.current()
        return current and current.facts["run"]

    def publish(self, run, **facts):
        """As `fleet publish` does over SSH."""
        write_export(self.models / ".incoming", run, **facts)
        self.folder.adopt(".incoming")

    def check(self, folder):
        self.steps.append("check")
        self.while_checking()
        if json.loads((folder / "meadow.json").read_bytes())["model_format"] in self.fails:
            return Finished(1, {}, "it differs from Keras")
        return Finished(0, {"difference": 0, "runtime": "LiteRT"}, "")


class Fleet:
    """Also the Link, and the Exporter. It answers one request at each poll."""

    def __init__(self, folder):
        self.folder, self.state, self.boards = folder, ServerState(folder / "server"), {}
        self.state.roster.mkdir(parents=True)
        self.exported, self.inexpressible, self.size = [], set(), 100
        self.open, self.most_open = {}, 0

    def add(self, name, role="train"):
        (self.state.roster / f"{name}.pub").touch()
        self.boards[name] = Board(self.folder / name / "models", role)
        return self.boards[name]

    def store(self, run, **record):
        (stored := self.state.model(ModelId(run, 1))).path.mkdir(parents=True, exist_ok=True)
        plain = {"format": formats.RUN, "id": run, "launched": 1, "status": "completed"}
        write_json(stored.record, plain | {"model_round": 1, "best_round": 1} | record)

    def publish(self, run, record=(), **options):
        self.store(run, **dict(record))
        with editing_live(self.state) as live:
            live.publish(Publication(run=run, round=1, **options))

    def take_back(self, run):
        with editing_live(self.state) as live:
            live.withdraw(ModelId(run, 1), None, self.boards)

    def deliver(self, canary=None):
        (operation := RunFolder(self.folder / "operation")).logs.mkdir(parents=True, exist_ok=True)
        self.result = json.loads(json.dumps(deliver(self.state, self, Progress(operation), canary)))
        return {name: each["status"] for name, each in self.result["devices"].items()}

    def canary(self, run, **options):
        self.store(run)
        self.deliver({"run": run, "round": 1, "by": "schedule", **options})
        return self.result["canary"]

    @property
    def live(self):
        return read_live(self.state)

    def events(self, kind):
        return [each for each in read_events(self.state)[0] if each["kind"] == kind]

    def exporter(self, stored):
        self._exporting = stored.read()["id"]
        return self

    def export(self, form, round, folder, quantize, device):
        self.exported.append((self._exporting, form, quantize, device))
        if form in self.inexpressible:
            raise MeadowError("it cannot express a layer", "Choose another format.", "input")
        write_export(folder, self._exporting, form, quantize, self.size, **({"device": device} if device else {}))
        return {"quantize": quantize}

    def close(self):
        self._exporting = None

    def run_program(self, name, arguments, limit, python=None):
        assert name == "check.py"
        return self.boards[Path(arguments[0]).relative_to(self.folder).parts[0]].check(arguments[0])

    def devices(self):
        return Presence(frozenset(self.boards), frozenset(name for name, each in self.boards.items() if each.online))

    def time_for(self, requests, limit):
        return limit

    def send(self, requests, limit):
        self.open |= requests
        installs = [each for each in self.open.values() if each.header[DELIVER]["install"]]
        self.most_open = max(self.most_open, len(installs))

    def poll(self, wait=0):
        name = next(iter(self.open))
        header, blobs = self.open.pop(name)
        reply = self.boards[name].answer(Packet(json.loads(json.dumps(header)), blobs))
        yield name, reply if self.boards[name].online else OFFLINE

    def withdraw(self):
        self.open = {}

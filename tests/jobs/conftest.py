"""Whole runs with the real round loop, devices and trainer, all in this process so that TensorFlow loads once.

tests/system/ runs the same code as processes.
"""

import json
from contextlib import suppress

import pytest

from fleet.config.run_request import Request
from fleet.local.new_run import new_run
from fleet.local.shares import share_out
from meadow.client.device import Device
from meadow.client.device_store import DeviceStore
from meadow.errors import MeadowError
from meadow.pins import Identity, Pins
from meadow.process.trainer import Trainer
from meadow.rounds.run import execute_run
from meadow.trainer.backend import load_backend
from meadow.trainer.service import Service
from meadow.trainer.wire import Packet
from tests.meadow.rounds.scripted import ScriptedLink
from tests.signed import signed_identities


def said_in(run):
    with suppress(FileNotFoundError):
        return "\n".join(json.loads(line)["text"] for line in (run.logs / "notices.jsonl").read_text().splitlines())
    return ""


def service_for(trainer):
    if trainer.framework == "numpy":
        return Service(trainer._gpu_options, load_backend("numpy"))
    if trainer.framework == "pytorch":
        from meadow.export.pytorch.worker import ExportService as PyTorchService

        return PyTorchService(trainer._gpu_options)
    from meadow.export.worker import ExportService

    return ExportService(trainer._gpu_options)


def ask_in_this_process(trainer, op, limit, weights=None, late=None, **arguments):
    if "service" not in vars(trainer):
        trainer.service = service_for(trainer)
    reply = trainer.service.answer(
        Packet(json.loads(json.dumps({"op": op, **arguments})), {"weights": weights} if weights else {})
    )
    if "error" in reply.header:
        raise MeadowError(**reply.header["error"])
    return Packet(json.loads(json.dumps(reply.header)), reply.blobs)


class Board:
    online = True

    def __init__(self, device, data, fault, identity=None):
        self.device, self.data, self.fault, self.identity, self.received = device, data, fault, identity, []

    def answer(self, request):
        self.received.append(request)
        return self.fault(self, self.device.answer(request, self.data, self.identity))


@pytest.fixture
def train(tmp_path, monkeypatch):
    """With a number of `devices`, as `fleet local`. With each one's path, as a fleet."""
    monkeypatch.setattr(Trainer, "ask", ask_in_this_process)
    monkeypatch.setattr(Trainer, "start", lambda trainer: None)
    monkeypatch.setattr(Trainer, "wait_until_ready", lambda trainer: None)
    monkeypatch.chdir(tmp_path)

    def run(
        devices=2,
        faults=(),
        ends="completed",
        start_from=None,
        centralized=False,
        stay_up=False,
        signed=False,
        **settings,
    ):
        work = tmp_path / f"work-{len(list(tmp_path.iterdir()))}"
        assignments = [f"training.{k}={v if isinstance(v, str) else json.dumps(v)}" for k, v in settings.items()]
        assignments += ["signed_jobs=true"] * signed
        count = devices if isinstance(devices, int) else len(devices)
        with new_run(Request(None, assignments, count, work / "run", False, start_from, centralized)) as run:
            if isinstance(devices, int):
                share_out(run, work, work / "decoded", lambda: None, lambda: None)
                devices = {name: work / name for name in run.local_devices()}
            device, faults = Device(work / "cache", store=DeviceStore(run.personal, True)), dict(faults)
            identities = signed_identities(run, devices) if signed else {}
            run.boards = {
                n: Board(
                    Device(work / "cache" / n, True) if stay_up else device,
                    path,
                    faults.get(n, lambda _, reply: reply),
                    identities.get(n) or Identity(run.device_records / n, Pins(device=n)),
                )
                for n, path in devices.items()
            }
            execute_run(run, ScriptedLink(run.boards), work / "server")
        run.result, run.said = run.read(), said_in(run)
        assert run.result["status"] == ends, run.result["error"]
        return run

    return run

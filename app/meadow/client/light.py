"""A device with `role: light`. It has no framework: its trainer runs the frozen front, and trains the head in NumPy."""

import json
from functools import cached_property
from pathlib import Path
from typing import Any

from meadow.client.device import Device
from meadow.client.handlers import HANDLERS, describe_data
from meadow.client.work import Work
from meadow.delivery.device_runtimes import frameworks_served_here, lacks_runtime
from meadow.errors import MeadowError
from meadow.pins import Identity
from meadow.process.trainer import CPU_ONLY, Trainer
from meadow.protocol.light import LACKING, NOT_LIGHT, OTHER_ROLE, Lacking, model_key
from meadow.protocol.requests import Context, Request
from meadow.trainer.wire import Packet

WITHOUT_A_MODEL = {"describe", "secure_sum"}


def light_trainer() -> Trainer:
    return Trainer(CPU_ONLY, framework="numpy")


class LightWork(Work):
    @cached_property
    def definition(self) -> dict[str, Any]:
        assert self.context.light
        digests = self.context.light[model_key(self.context.inputs)]
        files = {name: self.inputs.path(digest) for name, digest in digests.items()}
        front = str(files["front"]) if "front" in files else None
        own = {"code": None, "frozen": None, "light": str(files["description"]), "front": front}
        return dict(json.loads(files["model"].read_bytes())) | own


def _describe(work: Work, request: Request, reply: Packet) -> None:
    describe_data(work, request, reply)
    if "describe" in reply.header:
        reply.header["describe"]["light"] = True


class LightDevice(Device):
    handlers = HANDLERS | {"describe": _describe}
    _work_class = LightWork

    @property
    def parts(self) -> set[str]:
        return super().parts | {"pieces"}

    def _check_signature(self, request: Request, context: Context, identity: Identity) -> bool:
        if identity.pins.signed_jobs:
            problem = "it has role: light, and so needs a graph from the server, which no operator has signed"
            raise _cannot_take_part(problem, "Turn signed_jobs off")
        return super()._check_signature(request, context, identity)

    def _answer(self, request: Request, context: Context, path: Path, identity: Identity) -> Packet:
        _require_a_suitable_run(request, context)
        if {*request.parts} - WITHOUT_A_MODEL:
            digests = [digest for files in (context.light or {}).values() for digest in files.values()]
            for piece in request.pieces or ():
                self._inputs.store_piece(piece.digest, piece.start, piece.size, request.blobs[piece.digest], digests)
            received = {each: self._inputs.received(each) for each in digests if not self._inputs.path(each).exists()}
            if received or request.pieces or not context.light:
                return Packet({LACKING: Lacking(received=received).model_dump()}, {})
        return super()._answer(request, context, path, identity)

    def _store_inputs(self, request: Request, context: Context) -> bool:
        return True  # it uses none of them

    def _trainer_for(self, context: Context) -> Trainer:
        """Return a trainer for this run alone, so that no memory of an earlier run stays in use."""
        if context.framework not in frameworks_served_here():
            raise lacks_runtime(context.framework)
        if self._trainer is None or self._trainer_is_for != context.run:
            self.close()
            self._trainer, self._trainer_is_for = light_trainer(), context.run
        return self._trainer


def _require_a_suitable_run(request: Request, context: Context) -> None:
    if context.needs is None:
        problem = "it has role: light, and the server runs Meadow 0.2, which has no such role"
        raise MeadowError(problem, "Run fleet deploy, which upgrades the server.", "version")
    readings = [context.data, *(model.data for model in (request.measure.models if request.measure else ()))]
    if any(each.load_data_in for each in readings):
        fix = "Store the data in a format that Meadow reads itself"
        raise _cannot_take_part("it has role: light, and so cannot run load_data", fix)
    if context.gpu["gpu"] == "required" and (request.describe or request.train):
        fix = "Give that device training: {gpu: auto} in fleet.yaml"
        raise _cannot_take_part("it has role: light, and so uses no GPU, but training.gpu is required", fix)
    if "personalize" in context.needs:
        problem = "it has role: light, and so could not convert a personal model for publishing"
        raise _cannot_take_part(problem, "Leave out training.personalize")


def _cannot_take_part(problem: str, fix: str) -> MeadowError:
    return MeadowError(problem, f"{fix}. Or {OTHER_ROLE}", NOT_LIGHT)

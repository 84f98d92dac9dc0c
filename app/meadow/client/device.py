"""A device: answers a request by passing it through the stages, and then to the handler of each of its parts."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from meadow.aggregation.device_files import note_uncompressed_run, residuals_folder
from meadow.aggregation.stages import STAGES, Blobs, Options, Sender, Stage, stage_class
from meadow.aggregation.weight_transfer import MissingWeights
from meadow.client.device_data import DeviceData
from meadow.client.device_store import DeviceStore
from meadow.client.disclosure import disclosed
from meadow.client.handlers import HANDLERS, Handler
from meadow.client.input_cache import InputCache
from meadow.client.limit_keeper import LimitKeeper
from meadow.client.private_training import spending
from meadow.client.protections import remember_protections
from meadow.client.required_protection import require_protection
from meadow.client.secure_aggregation import own_importance, require_masking
from meadow.client.work import Work
from meadow.errors import MeadowError
from meadow.frameworks import require_installed
from meadow.pins import Identity
from meadow.process.trainer import Trainer, with_default_gpu
from meadow.protocol.requests import Context, Request, read_request
from meadow.trainer.wire import Packet

COUNTERS_OF_0_2 = {"data_loads": 0, "traces": {}}  # a 0.2 server rejects a reply without these keys


class Device:
    handlers: Mapping[str, Handler] = HANDLERS
    _work_class = Work

    def __init__(self, cache: Path, stays_up: bool = False, store: DeviceStore | None = None) -> None:
        """Only a process that `stays_up` between requests can go on preparing data, and keep its stages."""
        self._stays_up = stays_up
        self._store = store or DeviceStore(cache / "runs")
        self._unpinned = Identity(cache / "records")
        self._inputs = InputCache(cache / "inputs")
        self._data = DeviceData(cache, stays_up)
        self._trainer: Trainer | None = None
        self._trainer_is_for: object = None
        self._code: Path | None = None
        self._run: str | None = None
        self._stages: dict[str, Stage] = {}
        self._memory: Blobs | None = {} if stays_up else None  # of results that wait for a secure sum
        self.limits = LimitKeeper()

    @property
    def parts(self) -> set[str]:
        """The parts of a request that it can answer. A phase of a sum has no handler, since it needs no trainer."""
        return {*self.handlers, "secure_sum"}

    def answer(self, request: Packet, data: Path, identity: Identity | None = None, consume: bool = False) -> Packet:
        """Return the reply. A failure comes back under `error`, beside whatever was finished before it.

        With `consume`, the blobs are taken out of `request`, so that each is freed once it is stored or unpacked.
        """
        try:
            parts, context = read_request(request, self.parts, STAGES)
            if consume:
                request.blobs.clear()
            if not self._check_signature(parts, context, identity or self._unpinned):
                return Packet({"missing_inputs": True}, {})
            return self.limits.end(self._answer(parts, context, data, identity or self._unpinned))
        except MissingWeights:
            return Packet({"missing_weights": True}, {})
        except (MeadowError, OSError) as error:
            return Packet({"error": self._report(error)}, {})

    def close(self) -> None:
        if self._trainer:
            self._trainer.close()
        self._data.cancel()
        self._trainer, self._stages = None, {}

    def _check_signature(self, request: Request, context: Context, identity: Identity) -> bool:
        """Raise MeadowError if signed jobs forbid the request. Return False if the check needs an input again."""
        if not (identity.pins.signed_jobs or context.signature):
            return True
        from meadow.client.signed.check import require_signed  # its imports would slow every node's start

        return require_signed(request, context, identity, self._inputs)

    def _answer(self, request: Request, context: Context, path: Path, identity: Identity) -> Packet:
        require_protection(request, context, identity.pins)
        require_masking(request, context)
        if request.secure_sum:  # too short for the limits to apply, and it saves the work that they cut short
            from meadow.aggregation.secure.phases import answer_phase  # its imports would slow every node's start

            return answer_phase(request.secure_sum, context.run, identity, self._memory)
        if not self._store_inputs(request, context):
            return Packet({"missing_inputs": True}, {})
        self.limits.begin(context.limits, is_a_round=request.train is not None)
        if self.limits.use_cores(context.limits):
            self.close()  # a framework counts its cores when it loads
        work = self._work(path, identity, context)
        if context.run != self._run:
            self._run, self._data.datasets, self._stages = context.run, {}, {}
        if request.train and "compression" not in request.stages:
            note_uncompressed_run(residuals_folder(identity.records, context.run, bool(context.privacy)))

        blobs, passed = dict(request.blobs), list[tuple[Stage, Blobs]]()
        request.blobs.clear()  # so that compressed weights are freed once they are unpacked
        for name, options in request.stages.items():
            stage = self._stage(name, options, work, request.train.steps_before if request.train else 0)
            blobs = stage.read_request(Packet(options, blobs))
            passed.append((stage, blobs))
        reply = self._handle(work, request.model_copy(update={"blobs": blobs}))
        reply = disclosed(reply) if context.privacy else reply
        for stage, received in reversed(passed):
            reply = stage.write_reply(reply, received)
        if context.privacy:
            reply.header.update(spending(context, identity))
        return reply

    def _work(self, path: Path, identity: Identity, context: Context) -> Work:
        trainer, other = self._trainer_for(context), partial(self._work, path, identity)
        return self._work_class(
            context, path, self._data, self._inputs, self._code, trainer, self._store, self.limits, identity, other
        )

    def _handle(self, work: Work, request: Request) -> Packet:
        reply = Packet({}, {})
        try:
            if request.train or request.personalize:
                remember_protections(work.identity, work.context)
            for part, handler in self.handlers.items():
                if getattr(request, part) is not None:
                    handler(work, request, reply)
        except (MeadowError, OSError) as error:
            reply.header["error"] = self._report(error)
        if work.context.needs is None:
            for part in reply.header.keys() & {"evaluate", "train", "alone"}:
                reply.header[part]["trainer"] = COUNTERS_OF_0_2 | reply.header[part]["trainer"]
        return reply

    def _report(self, error: MeadowError | OSError) -> dict[str, Any]:
        if isinstance(error, OSError):
            return MeadowError.from_os_error(error).to_json()
        if error.code == "slow_data":  # a load_data that was left behind may still be using the trainer
            self.close()
        return error.without_content().to_json()

    def _store_inputs(self, request: Request, context: Context) -> bool:
        """Store the inputs that came with the request. Return whether the device now has them all."""
        sent = [request.blobs.pop(name) for name in context.inputs if name in request.blobs]
        self._inputs.store(sent, in_use=context.inputs.values())
        return all(self._inputs.path(digest).exists() for digest in context.inputs.values())

    def _stage(self, name: str, options: Options, work: Work, steps_before: int) -> Stage:
        if not (self._stays_up and name in self._stages and self._stages[name].suits(options)):
            self._stages[name] = stage_class(name)(options, work.definition["manifest"], self._stays_up)
        schema, importance = work.definition["schema"], partial(own_importance, work)
        self._stages[name].sender = Sender(work.identity, work.context, schema, importance, self._memory, steps_before)
        return self._stages[name]

    def _trainer_for(self, context: Context) -> Trainer:
        """Return the warm trainer, or a new one: GPU set-up and the import of the user's code cannot be undone."""
        code, private = context.inputs.get("code"), bool(context.privacy)
        wanted = (context.framework, context.gpu, private, code, code and context.run)
        if self._trainer is None or wanted != self._trainer_is_for:
            require_installed(context.framework, "the run")
            self.close()
            self._code = self._inputs.unpacked(code) if code else None
            self._trainer = Trainer(with_default_gpu(context.gpu), framework=context.framework, private=private)
            self._trainer_is_for = wanted
        if not self._data.is_preparing:  # the preparation's thread may be using the trainer
            self._trainer.start()
        return self._trainer

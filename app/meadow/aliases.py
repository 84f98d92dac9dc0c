"""Keeps every released module and name importable after it has moved. It runs on Python 3.6 too."""

import importlib
import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import find_spec
from types import CodeType, ModuleType
from typing import Any, Dict, Optional, Tuple

# Released module -> today's module.
MODULES = {
    "fleet.cli.members": "fleet.cli.inventory",
    "fleet.config.model": "fleet.config.sections",
    "fleet.deploy.enlist": "fleet.deploy.add",
    "fleet.deploy.names": "fleet.hosts.names",
    "fleet.deploy.retire": "fleet.deploy.remove",
    "fleet.doctor.findings": "fleet.deploy.findings",
    "fleet.facts.engine": "fleet.facts.docker_state",
    "fleet.hosts.crew": "fleet.hosts.pool",
    "fleet.hosts.errors": "fleet.errors",
    "fleet.local.job": "fleet.config.run_request",
    "fleet.publish.parcels": "fleet.publish.packages",
    "fleet.publish.shelf": "fleet.publish.model_store",
    "fleet.remote.asking": "fleet.exec_rpc",
    "fleet.report.board_logs": "fleet.report.tensorboard",
    "meadow.answering": "meadow.process.exec_rpc",
    "meadow.client.held_weights": "meadow.compat.aggregation",
    "meadow.client.inputs": "meadow.client.input_cache",
    "meadow.client.preparation": "meadow.data.preparation",
    "meadow.compression": "meadow.aggregation.codec",
    "meadow.data.glance": "meadow.client.inspect",
    "meadow.data.readers.survey": "meadow.data.readers.column_types",
    "meadow.export.blame": "meadow.export.unsupported_layer",
    "meadow.export.made_up": "meadow.export.synthetic_inputs",
    "meadow.export.making": "meadow.export.build",
    "meadow.export.rounds": "meadow.export.checkpoint_choice",
    "meadow.export.subject": "meadow.export.source_model",
    "meadow.flower.doorman": "meadow.flower.reply_admission",
    "meadow.flower.fast_lane": "meadow.flower.middleware_bypass",
    "meadow.flower.mailroom": "meadow.flower.long_poll",
    "meadow.flower.terms": "meadow.flower.field_encoding",
    "meadow.offline": "meadow.process.offline",
    "meadow.pacing": "meadow.protocol.pacing",
    "meadow.processes": "meadow.process.children",
    "meadow.server.aggregation": "meadow.compat.aggregation",
    "meadow.server.checkpoints": "meadow.runs.checkpoints",
    "meadow.server.comparison": "meadow.compat.loop",
    "meadow.server.conduct": "meadow.rounds.run",
    "meadow.server.data_plan": "meadow.rounds.data_plan",
    "meadow.server.definition": "meadow.runs.definition",
    "meadow.server.duty": "meadow.compat.tasks",
    "meadow.server.exchange": "meadow.compat.devices",
    "meadow.server.failures": "meadow.rounds.failures",
    "meadow.server.follow": "meadow.runs.follow",
    "meadow.server.harvest": "meadow.compat.aggregation",
    "meadow.server.history": "meadow.runs.history",
    "meadow.server.job": "meadow.compat.tasks",
    "meadow.server.link": "meadow.rounds.link",
    "meadow.server.members": "meadow.compat.devices",
    "meadow.server.meter": "meadow.protocol.telemetry",
    "meadow.server.model": "meadow.rounds.server_model",
    "meadow.server.progress": "meadow.runs.history",
    "meadow.server.quorum": "meadow.compat.loop",
    "meadow.server.replies": "meadow.protocol.replies",
    "meadow.server.rounds": "meadow.compat.loop",
    "meadow.server.run_folder": "meadow.runs.folder",
    "meadow.server.run_inputs": "meadow.rounds.exchange",
    "meadow.server.scoring": "meadow.compat.loop",
    "meadow.server.shipping": "meadow.compat.aggregation",
    "meadow.server.standby": "meadow.server.preloaded_loop",
    "meadow.server.tallies": "meadow.rounds.report_data",
    "meadow.server.versions": "meadow.rounds.versions",
    "meadow.service": "meadow.process.main_process",
    "meadow.simulation.batch": "meadow.protocol.batch",
    "meadow.simulation.worker": "meadow.client.simulation_worker",
    "meadow.strategies.mean": "meadow.strategies.fedavg",
    "meadow.tether": "meadow.process.supervised_entry",
    "meadow.threads": "meadow.process.threads",
    "meadow.trainer.blueprint": "meadow.trainer.tensorflow.blueprint",
    "meadow.trainer.gpu": "meadow.trainer.tensorflow.gpu",
    "meadow.trainer.learner": "meadow.trainer.tensorflow.learner",
    "meadow.trainer.lifeline": "meadow.trainer.parent_watch",
    "meadow.trainer.models": "meadow.trainer.tensorflow.models",
    "meadow.trainer.objective": "meadow.trainer.tensorflow.objective",
    "meadow.trainer.pretrained": "meadow.trainer.tensorflow.pretrained",
    "meadow.trainer.probing": "meadow.trainer.tensorflow.probing",
    "meadow.trainer.randomness": "meadow.trainer.tensorflow.randomness",
    "meadow.trainer.rebuild": "meadow.trainer.tensorflow.rebuild",
    "meadow.trainer.replicas": "meadow.trainer.tensorflow.replicas",
    "meadow.trainer.saving": "meadow.trainer.tensorflow.saving",
    "meadow.trainer.steps": "meadow.trainer.tensorflow.steps",
    "meadow.trainer.task": "meadow.trainer.tensorflow.task",
    "meadow.trainer.weights": "meadow.trainer.tensorflow.weights",
    "meadow.trainer_process": "meadow.process.trainer",
}


def _now_in(module: str, names: str) -> Dict[str, str]:
    return {name: f"{module}:{name}" for name in names.split()}


# Released module -> the names that today's module no longer has, each with its `NAME` or `MODULE:NAME` now.
NAMES: Dict[str, Dict[str, str]] = {
    "fleet.cli.export": _now_in("fleet.cli.predictions", "VALUES_SHOWN"),
    "fleet.hosts.crew": {"Crew": "HostPool"},
    "fleet.local.session": {"see_through": "supervise_to_end"},
    "fleet.publish.parcels": {"Parcel": "Package", "Parcels": "Packages"},
    "fleet.publish.shelf": {"Shelf": "ModelStore"},
    "fleet.remote.asking": {"blaming_the_server": "as_server_failure"},
    "fleet.results.predict": {
        **_now_in("fleet.results.meanings", "interpret"),
        **_now_in("meadow.export.source_weights", "MODELS"),
    },
    "meadow.client.device": _now_in("meadow.client.work", "PARTS"),
    "meadow.client.held_weights": _now_in("meadow.aggregation.weight_transfer", "MissingWeights"),
    "meadow.client.inputs": {"Inputs": "InputCache"},
    "meadow.compression": _now_in("meadow.runs.checkpoints", "trainable_mask"),
    "meadow.data.description": {
        **_now_in("meadow.data.labels", "AUTO_CLASS_LIMIT LabelKind as_labels count_labels label_indices"),
        **_now_in("meadow.data.spreads", "Finite"),
    },
    "meadow.data.glance": {"glance": "inspect_data"},
    "meadow.data.readers.survey": {"Survey": "ColumnTypes"},
    "meadow.data.schema": _now_in("meadow.data.agreement", "SAME_WAY"),
    "meadow.export.made_up": {"made_up": "synthetic_inputs"},
    "meadow.export.making": {
        **_now_in("meadow.export.conversion", "converting"),
        **_now_in("meadow.export.checked_export", "IN_THE_SAMPLE MADE_UP"),
        **_now_in("meadow.export.result", "BY_LAYER"),
    },
    "meadow.export.subject": {"Subject": "SourceModel"},
    "meadow.export.targets": _now_in("meadow.export.parity", "TOLERANCES"),
    "meadow.flower.control": {name: f"meadow.flower.entry_points:{name}" for name in ("SERVERAPP", "SUPERLINK")},
    "meadow.flower.doorman": {"Doorman": "ReplyAdmission"},
    "meadow.flower.fast_lane": {"FastLane": "MiddlewareBypass"},
    "meadow.flower.mailroom": {"Mailroom": "LongPoll"},
    "meadow.processes": {"tethered": "supervised_command"},
    "meadow.protocol": _now_in(
        "meadow.protocol.records",
        "PROTOCOL HEAD INLINE_BYTES CHUNK_BYTES HEADER_BYTES FRAMING Chunks OtherProtocol versions size_of update_size "
        "reply_limit to_records from_records",
    ),
    "meadow.server.aggregation": {
        **_now_in("meadow.aggregation.pipeline", "DEVICE_OPTIONS OWN_HINT"),
        **_now_in("meadow.rounds.metrics", "average_metrics"),
    },
    "meadow.server.comparison": _now_in("meadow.rounds.compare_local", "NEVER_TRAINED"),
    "meadow.server.conduct": {"conduct": "execute_run"},
    "meadow.server.duty": _now_in("meadow.rounds.round_task", "CHANCES ABSENCES GROWTH NOT_SAMPLED NO_EXAMPLES"),
    "meadow.server.exchange": _now_in("meadow.rounds.exchange", "WORKING LACKS LOOK_EVERY REPORTING_TIME"),
    "meadow.server.launcher": {"Door": "PublicEndpoint"},
    "meadow.server.members": {
        **_now_in("meadow.rounds.admission", "FIRST_WAIT LATER_WAIT ANSWER_MARGIN"),
        **_now_in("meadow.rounds.participants", "PREPARING"),
    },
    "meadow.server.meter": _now_in("meadow.rounds.metrics", "Meter SUMMED HIGHEST"),
    "meadow.server.progress": _now_in("meadow.runs.preparing", "Preparing NOTICE_EVERY"),
    "meadow.server.quorum": {"TROUBLES_TOLD": "meadow.rounds.participants:FAILURES_SHOWN"},
    "meadow.server.run_folder": _now_in("meadow.runs.record", "UNFINISHED new_run_id"),
    "meadow.server.scoring": _now_in("meadow.rounds.evaluate_only", "EVALUATE_ONLY"),
    "meadow.server.standby": {"Standby": "PreloadedLoop"},
    "meadow.server.versions": {"FIX": "UPGRADE"},
    "meadow.service": {"service": "main_process"},
    "meadow.settings": _now_in("meadow.rounds.round_task", "Value value_in_round"),
    "meadow.trainer.task": {"save_user_data": "meadow.trainer.user_task:save_user_data"},
    "meadow.trainer.builtin": {
        **_now_in("meadow.trainer.image_sizes", "SMALLEST_IMAGE"),
        **_now_in("meadow.trainer.tensorflow.builtin", "build_builtin layers"),
    },
}


def install() -> None:
    if not any(isinstance(finder, _Finder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Finder())


class _Finder(MetaPathFinder):
    def find_spec(self, fullname: str, path: Any, target: Optional[ModuleType] = None) -> Optional[ModuleSpec]:
        if fullname in MODULES:
            return ModuleSpec(fullname, _MovedModule())
        spec = PathFinder.find_spec(fullname, path) if fullname in NAMES else None
        if spec and spec.origin:
            spec.loader = _KeptModule(fullname, spec.origin)
        return spec


class _MovedModule(Loader):
    """Gives today's module itself, so that a change made under either name is seen under both."""

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = today = importlib.import_module(MODULES[module.__name__])
        if module.__name__ in NAMES:
            _add_names(today, NAMES[module.__name__])

    def get_code(self, fullname: str) -> Optional[CodeType]:
        """Return the code that `python -m` runs."""
        spec: Any = find_spec(MODULES[fullname])
        code: Optional[CodeType] = spec.loader.get_code(spec.name)
        return code


class _KeptModule(SourceFileLoader):
    """Loads a module that is where it was, but has lost some names."""

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _add_names(module, NAMES[module.__name__])


def _add_names(module: ModuleType, names: Dict[str, str]) -> None:
    vars(module).setdefault("_moved", {}).update(names)
    module.__class__ = _WithMovedNames


class _WithMovedNames(ModuleType):
    """Passes each use of a moved name on to its new place. That is imported on first use, which avoids cycles."""

    _moved: Dict[str, str]

    def __getattr__(self, name: str) -> Any:
        if name == "__all__":  # for `import *`
            return [each for each in (*vars(self), *self._moved) if not each.startswith("_")]
        if name not in self._moved:
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        return getattr(*self._place_of(name))

    def __setattr__(self, name: str, value: Any) -> None:
        ModuleType.__setattr__(*self._place_of(name), value)

    def __delattr__(self, name: str) -> None:
        ModuleType.__delattr__(*self._place_of(name))

    def _place_of(self, name: str) -> Tuple[ModuleType, str]:
        module, _, today = self._moved.get(name, name).rpartition(":")
        return importlib.import_module(module) if module else self, today

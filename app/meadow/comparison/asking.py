"""Asks the devices to measure stored models, over any Link."""

import json
import secrets
import time
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from meadow.comparison.metrics import Metrics
from meadow.comparison.scores import Answer, Scores, Serving, Version
from meadow.comparison.stored_model import StoredModel
from meadow.protocol.measure_reply import Measured, read_measured
from meadow.protocol.pacing import pause
from meadow.protocol.replies import Failure
from meadow.protocol.requests import Measure, ModelToMeasure, Request
from meadow.protocol.verdict_reply import VERDICTS_ONLY
from meadow.rounds.admission import ANSWER_MARGIN
from meadow.rounds.data_plan import DataPlan
from meadow.rounds.exchange import Exchange, RunInputs
from meadow.rounds.fleet_limits import limits_for_scoring
from meadow.rounds.light import LightModels
from meadow.rounds.link import OFFLINE, Link
from meadow.rounds.round_task import Attempts
from meadow.rounds.run_config import RunConfig
from meadow.runs.definition import saved_model, shared_definition
from meadow.runs.history import Progress
from meadow.trainer.formulas import sparse
from meadow.trainer.wire import Packet
from meadow.user_code import read_user_code

REJOINING = 10.0  # seconds to wait for offline devices. A node tries a restarted server every 2 s at the slowest
ATTEMPTS = 3  # for a device that keeps going offline
SKIPPED = Failure("rejected", "it skipped a model")

Found = TypeVar("Found")
Around = Callable[[str, Version], list[list[float]] | None]


class _Config(RunConfig):
    """What an Exchange reads of a run. The name is new, so that a device keeps nothing of the run that it knew."""

    def __init__(self, model: StoredModel) -> None:
        self.run_id, self.needs, self.gpu = f"scoring-{secrets.token_hex(4)}", set(), model.settings.gpu_options
        self.settings, self.device_settings = model.settings.model_copy(update={"privacy": None}), {}  # none is spent
        overrides = model.record["overrides"].items()
        self.device_gpu = {name: model.settings.overridden(changes).gpu_options for name, changes in overrides}


class Asker:
    needs = frozenset[str]()  # of a device, besides `measure`

    def __init__(self, link: Link, progress: Progress, models: Sequence[StoredModel], metrics: Metrics) -> None:
        self._link, self._progress, self._models, self._metrics = link, progress, models, metrics
        inputs, first = RunInputs(), models[0]
        inputs.needs |= self.needs
        self._inputs = [_add_inputs(inputs, f"-{at}" if at else "", model) for at, model in enumerate(models)]
        runs = [(model.run, own) for model, own in zip(models, self._inputs, strict=True)]
        LightModels(inputs, runs, progress).serve()
        self._loads_data = [bool(each.code_file and read_user_code(each.code_file).loads_data) for each in models]
        plan, limits = DataPlan(first.settings, None, max), limits_for_scoring(first.run, progress)
        self._exchange = Exchange(link, inputs, _Config(first), plan, progress, limits)

    def ask(self, versions: Mapping[str, list[Version]]) -> tuple[dict[str, Answer], dict[str, Failure]]:
        """Return the answers of these devices, and why the others gave none."""
        return self._ask_for_sums(versions, lambda name, version: None, "Scoring")

    def linearise(self, scores: Scores, compared: Sequence[Serving]) -> None:
        """Ask again if the tested metric is no plain mean, since its variance depends on the whole fleet's sums."""
        is_mean = self._metrics.formula.is_mean or self._metrics.is_within_devices(self._metrics.tested)
        if is_mean or len(compared) < 2 or len(compared[0]) < 2:
            return
        means = [sparse(scores.means(each, self._metrics.tested)) for each in compared]

        def around(name: str, version: Version) -> list[list[float]]:
            return next((own for own, each in zip(means, compared, strict=True) if each[name] == version), [])

        versions = {name: scores.answers[name].versions for name in compared[0]}
        scores.around_the_fleet = self._ask_for_sums(versions, around, "Testing the difference")[0]

    def _ask_for_sums(
        self, versions: Mapping[str, list[Version]], around: Around, activity: str
    ) -> tuple[dict[str, Answer], dict[str, Failure]]:
        def read(name: str, reply: Packet | Failure) -> Answer | Failure:
            if isinstance(found := read_measured(reply, len(versions[name]), self._metrics.formulas), Failure):
                return found
            return SKIPPED if _lacks_a_shared_model(versions[name], found) else Answer(versions[name], found)

        return self._ask({*versions}, lambda name: self._request(name, versions[name], around), read, activity)

    def _ask(
        self,
        names: set[str],
        request_for: Callable[[str], Request],
        read: Callable[[str, Packet | Failure], Found | Failure],
        activity: str,
    ) -> tuple[dict[str, Found], dict[str, Failure]]:
        answers, attempts, asked = dict[str, Found](), Attempts(), list[str]()
        started, settings = time.monotonic(), [model.settings for model in self._models]
        limit = max(each.prepare_limit + each.deadline for each in settings) + ANSWER_MARGIN
        while awaited := names - answers.keys() - attempts.out:
            waited = time.monotonic() - started
            if ready := sorted(awaited & self._link.devices().online):
                requests, asked = {name: request_for(name) for name in ready}, asked + ready
                for name, reply in self._exchange.ask(requests, limit, activity):
                    if not isinstance(found := read(name, reply), Failure):
                        answers[name] = found
                        continue
                    attempts.add(name, found)
                    if found.code in ("late", "disk", VERDICTS_ONLY) or asked.count(name) >= ATTEMPTS:
                        attempts.out.add(name)
            elif waited >= min(REJOINING, settings[0].grace):
                break
            else:
                self._progress.show("Waiting for devices", dict.fromkeys(sorted(awaited), "offline"))
                time.sleep(pause(0.1, waited))
        return answers, {name: attempts.failures.get(name, OFFLINE) for name in sorted(names - answers.keys())}

    def _request(self, name: str, versions: list[Version], around: Around) -> Request:
        parts, blobs = [], {}
        for version in versions:
            model, weights = self._models[version.model], f"weights-{version.model}"
            blobs[weights] = model.weights.flat
            part = ModelToMeasure(
                run=model.id,
                round=model.round,
                data=model.data_options(self._loads_data[version.model]),
                inputs=self._inputs[version.model],
                weights=weights,
                personal_of=name if version.is_personal else None,
                trained_here=model.may_have_trained_on(name),
                batch_size=model.batch_size(name),
                threshold=model.threshold(name),
                around=around(name, version),
                signature=model.record.get("signature"),
            )
            parts.append(part)
        metrics = self._metrics
        measure = Measure(models=parts, targets=metrics.targets, metrics=metrics.terms, tested=metrics.tested)
        return Request(measure=measure, blobs=blobs)


def _lacks_a_shared_model(versions: list[Version], found: Measured) -> bool:
    return any(sums is None and not version.is_personal for version, sums in zip(versions, found.sums, strict=True))


def _add_inputs(inputs: RunInputs, suffix: str, model: StoredModel) -> dict[str, str]:
    """Add what builds the model, and return the digests by the names that they have in a run."""
    definition = shared_definition(model.settings, model.schema) | {"manifest": model.weights.manifest}
    blobs = {"model": json.dumps(definition).encode(), "frozen": model.weights.frozen}
    if model.code_file:
        blobs["code"] = read_user_code(model.code_file).zipped()
    if saved_model(model.run, model.settings):
        blobs["blueprint"] = model.run.blueprint.read_bytes()
    digests = {}
    for name, blob in blobs.items():
        inputs.add(name + suffix, blob)
        digests[name] = inputs.digests[name + suffix]
    return digests

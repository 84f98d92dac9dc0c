"""One night: catch the devices up, train from the live model, compare, and publish the result if it is better.

The server calls `advance` whenever it has nothing to do. A step queues a run or an operation, and is called again once
that has ended. Each step may be repeated, and their names do not change, so a restart carries the night on.
"""

import shutil
from contextlib import suppress
from typing import Any, NamedTuple

from meadow.comparison.metrics import VARYING_TARGETS
from meadow.errors import MeadowError
from meadow.live.models import store_model
from meadow.live.operation import Operation
from meadow.live.publications import Publication, editing_live, read_live
from meadow.live.reports import adopt_served_models
from meadow.live.schedule import Night, Outcome, ScheduleRecord, editing_schedule
from meadow.live.state import ServerState
from meadow.rounds.new_data import NO_NEW_DATA
from meadow.schedule.job import AFTER_A_SWITCH, INT8, data_digests, has_varying_targets, other_framework, queue_run
from meadow.text import list_names


class Ending(NamedTuple):
    outcome: Outcome
    text: str


BY_HAND = "The run is ready for fleet evaluate and fleet publish"
TURNED_OFF = Ending("stopped", "The schedule was turned off")


class NightSteps:
    def __init__(self, state: ServerState, record: ScheduleRecord, night: Night) -> None:
        self._state, self._record, self._night = state, record, night
        self._run = state.run(night.run)

    def advance(self) -> Ending | None:
        """Take the next step, and return how the night ended, if it has. Raise MeadowError if it has failed."""
        steps = {
            "preparing": self._prepare,
            "training": self._judge_the_run,
            "comparing": self._compare,
            "publishing": self._publish,
        }
        if self._record.settings is None and self._night.step != "publishing":
            return TURNED_OFF
        return steps[self._night.step]()

    def _prepare(self) -> Ending | None:
        """Learn what the devices serve, since that decides which model is live. Then queue the run."""
        if not self._run.record.exists():
            if self._result_of("survey", "deliver", canary=None) is None:
                return None
            with editing_live(self._state) as live:
                adopt_served_models(self._state, live)
            self._save(started_from=live.base and live.base.model, job=self._record.job)
            with editing_schedule(self._state) as record:  # so that the job is not replaced meanwhile
                queue_run(self._state, record, self._night, live)
        self._save(step="training")
        return None

    def _judge_the_run(self) -> Ending | None:
        if not self._run.record.exists():  # a crash has come just after a skipped run was deleted
            self._save(step="preparing")
            return None
        record = self._run.read()
        if (error := record["error"]) and error["code"] == NO_NEW_DATA:
            self._run.path.rename(deleted := self._state.schedule / ".draft")
            shutil.rmtree(deleted)
            return Ending("skipped", error["message"].capitalize())
        self._save(drift=record.get("drift", {}))
        if error:
            raise MeadowError(**error)
        if record["status"] != "completed":
            return Ending("stopped", "An operator stopped the run")
        if self._record.settings and self._record.settings.publish == "never":
            self._note_data_as_judged()
            return Ending("trained", BY_HAND)
        if (live := read_live(self._state).live) and live.quantize == "int8":
            self._note_data_as_judged()
            return Ending("trained", sentences(INT8, BY_HAND))
        if has_varying_targets(self._run):
            self._note_data_as_judged()
            return Ending(
                "trained", f"The model has {VARYING_TARGETS}. Judge it with fleet report, and publish by hand"
            )
        self._save(step="comparing", model=store_model(self._state, self._run))
        return None

    def _compare(self) -> Ending | None:
        settings, night, live = self._record.settings, self._night, read_live(self._state)
        assert settings and night.model
        if live.knows(night.model):
            return Ending("trained", "An operator published the run before it was compared")
        if night.started_from and not live.stands(night.started_from):
            return Ending("refused", f"It was trained from {night.started_from}, which has since been withdrawn")
        if live.live and (problem := other_framework(self._state, self._run, live.live.model)):
            return Ending("refused", sentences(problem, AFTER_A_SWITCH))  # an operator has switched during the night
        rule = {"metric": settings.metric, "margin": settings.margin, "shared": bool(live.live and live.live.shared)}
        if (result := self._result_of(f"compare-{live.revision}", "compare", candidate=night.model, **rule)) is None:
            return None
        verdict = result["verdict"]
        self._save(verdict=verdict, revision=live.revision)
        if verdict["better"]:
            self._save(step="publishing")
            return None
        if verdict["code"] not in ("no_data", "other_framework"):  # neither is a judgement of the data
            self._note_data_as_judged()
        return Ending("refused", sentences(verdict["reason"], verdict.get("hint")))

    def _publish(self) -> Ending | None:
        """Try the model on a canary, make it live in one write, and then give it to the other devices."""
        night, live = self._night, read_live(self._state)
        assert night.model and night.verdict
        if not live.knows(night.model):
            if live.revision != night.revision:  # an operator has published or withdrawn a model since the comparison
                self._save(step="comparing")
                return None
            publication = self._publication(night.verdict)
            tried = self._result_of(f"canary-{night.revision}", "deliver", canary=publication.model_dump())
            if tried is None:
                return None
            if tried["canary"].get("code") == "no_device":
                return Ending("failed", f"No device could try the model: {tried['canary']['reason']}")
            if not tried["canary"]["passed"]:
                return Ending("refused", f"The model did not pass on a canary: {tried['canary']['reason']}")
            with editing_live(self._state) as live:
                if live.revision == night.revision:
                    live.publish(publication)
            return None
        if not live.stands(night.model):
            return Ending("refused", "The model was withdrawn")
        with suppress(MeadowError, OSError):  # the model is live, and the devices catch up later
            self._note_data_as_judged()
            if self._result_of("deliver", "deliver", canary=None) is None:
                return None
        behind = read_live(self._state).behind(self._state.devices())
        waiting = behind and f"Still to get it: {list_names(behind)}"
        return Ending("promoted", sentences(night.verdict["reason"], waiting or None))

    def _publication(self, verdict: dict[str, Any]) -> Publication:
        """Return the night's publication. It has the live one's options, which the devices' programs expect."""
        assert self._night.model
        record, live = self._run.read(), read_live(self._state).live
        only = record.get("only") if verdict["devices"] is None else verdict["devices"]
        kept = live.model_dump(include={"format", "quantize", "shared"}) if live else {}
        fields = {"name": record.get("name"), "only": only, "verdict": verdict, **kept}
        return Publication(**self._night.model._asdict(), by="schedule", **fields)

    def _result_of(self, name: str, kind: str, **arguments: Any) -> dict[str, Any] | None:
        """Return the result of the night's operation of this name, or queue the operation and return None."""
        operation = Operation(self._state.operations / f"{self._night.run}-{name}")
        if operation.record.exists():
            return operation.result()

        operation.queue(kind, arguments, self._run.read().get("only") if self._run.record.exists() else None)
        return None

    def _note_data_as_judged(self) -> None:
        with editing_schedule(self._state) as record:
            if record.job == self._night.job:
                record.digests |= data_digests(self._run)

    def _save(self, **changes: Any) -> None:
        self._night = self._night.model_copy(update=changes)
        with editing_schedule(self._state) as record:
            record.current = self._night


def sentences(*parts: str | None) -> str:
    return ". ".join(part[0].upper() + part[1:].rstrip(".") for part in parts if part)

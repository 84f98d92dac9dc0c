"""The operation `deliver`: gives each device the model that it should serve, or one device a model as a canary."""

from contextlib import closing
from typing import Any

from meadow.delivery import decision
from meadow.delivery.device_runtimes import lacks_runtime
from meadow.delivery.exports import Exports
from meadow.delivery.fallback import Fallback
from meadow.delivery.messages import Report
from meadow.delivery.outcomes import Outcomes, serving_of
from meadow.delivery.transfer import MODEL_FAULTS, Order, Transfer
from meadow.errors import MeadowError
from meadow.frameworks import is_installed
from meadow.live.events import record_event
from meadow.live.publications import LiveRecord, Publication, editing_live, read_live
from meadow.live.state import ModelId, ServerState
from meadow.protocol.replies import Failure
from meadow.rounds.failures import by_reason
from meadow.rounds.link import Link
from meadow.runs.history import Progress
from meadow.text import list_names


def deliver(state: ServerState, link: Link, progress: Progress, canary: dict[str, Any] | None = None) -> dict[str, Any]:
    """Return each device's outcome, and the canary's. A device that has its model is left as it is, so repeat at will.

    The devices report before the record is read. So a decision rests on a report that is no newer than the record, and
    a node refuses the model if its folder has changed since that report.
    """
    with closing(Exports(state, progress.notice)) as exports:
        delivery = _Delivery(state, link, progress, exports)
        verdict = None
        if canary:
            verdict = delivery.try_canary(Publication(**canary))
        else:
            delivery.catch_up()
        return {"devices": dict(sorted(delivery.outcomes.devices.items())), "canary": verdict}


class _Delivery:
    def __init__(self, state: ServerState, link: Link, progress: Progress, exports: Exports) -> None:
        self._state, self._exports, self._known = state, exports, link.devices().known
        self._transfer = Transfer(link, exports, progress)
        self.outcomes = Outcomes(state)

    def catch_up(self) -> None:
        reports = self._ask(None)
        withdrawn = self._learn_withdrawals(reports)
        self._learn_replacements(reports)
        record = read_live(self._state)
        orders = [self._decide(record, name, report, record.wanted(name)) for name, report in reports.items()]
        for name, model in withdrawn.items():
            if self.outcomes.devices.get(name, {}).get("status") == "unchanged":
                self.outcomes.add(name, "left_alone", reason=decision.withdrawn_reason(model))
        self._install([order for order in orders if order])

    def try_canary(self, candidate: Publication) -> dict[str, Any]:
        """Try one device after another, until one has passed or has found a fault in the model."""
        reports, compared = self._ask(candidate), read_live(self._state).revision
        self._learn_withdrawals(reports)
        self._learn_replacements(reports)
        if (record := read_live(self._state)).revision != compared:
            return _verdict("no_device", None, "An operator has changed what the devices serve.")

        def rank(name: str) -> tuple[bool, bool, str]:  # first one that has it, then those that train
            return not decision.serves_model(reports[name], candidate), not reports[name].trains, name

        for name in sorted(reports, key=rank):
            if order := self._decide(record, name, reports[name], candidate):
                self._install([order])
            status, error = (self.outcomes.devices[name][key] for key in ("status", "error"))
            if status in ("changed", "unchanged"):
                return _verdict("passed", name, f"The model passed its check on {name}.")
            if error and error["code"] in MODEL_FAULTS:
                return _verdict("model_failed", name, f"On {name}, {error['message']}.")
        reasons = {
            name: Failure(each["status"], each["error"]["message"], each["error"]["hint"])
            if each["error"]
            else Failure(each["status"], each["reason"])
            for name, each in self.outcomes.devices.items()
        }
        why = "; ".join(line.rstrip(".") for line in by_reason(reasons, with_hints=True)) or "it is for none of them"
        return _verdict("no_device", None, f"No device could try the model: {why}.")

    def _ask(self, candidate: Publication | None) -> dict[str, Report]:
        """Return and record what the devices serve. Those that cannot say get their outcome."""
        names = sorted(name for name in self._known if candidate is None or candidate.covers(name))
        online = self._transfer.wait_for_rejoining()
        offline = MeadowError("it is offline", "It catches up when it is back.", "offline")
        answers = dict.fromkeys(names, offline) | self._transfer.reports([name for name in names if name in online])
        reports = {name: answer for name, answer in answers.items() if isinstance(answer, Report)}
        with editing_live(self._state) as record:
            for name, report in reports.items():
                now, wanted = serving_of(report), record.wanted(name)
                if name in record.serving and wanted and now.model != wanted.model:  # its last failure still holds
                    now.error = record.serving[name].error
                record.note_serving(name, now)
        for name, answer in answers.items():
            if isinstance(answer, MeadowError):
                self.outcomes.unreported(record, name, answer, candidate or record.wanted(name))
        return reports

    def _learn_withdrawals(self, reports: dict[str, Report]) -> dict[str, ModelId]:
        """Record each `--back` that the server was not told of, and return the model that each such device has left."""
        left: dict[ModelId, list[str]] = {}
        with editing_live(self._state) as record:
            roster = {*self._known, *self._state.devices()}
            for name, report in reports.items():
                while (
                    (wanted := record.wanted(name))
                    and not decision.serves_model(report, wanted)
                    and decision.has_withdrawn(record, name, report, wanted)
                ):
                    record.withdraw(wanted.model, [name], roster)
                    left.setdefault(wanted.model, []).append(name)
        for model, names in left.items():
            text = f"An operator withdrew {model} from {list_names(names)}"
            record_event(self._state, "withdrawn", text, run=model.run, devices=names)
        return {name: model for model, names in left.items() for name in names}

    def _learn_replacements(self, reports: dict[str, Report]) -> None:
        """Record each such publish, so that the next model is compared with the operator's choice."""
        with editing_live(self._state) as record:
            found: dict[tuple[ModelId, str | None], list[str]] = {}
            for name, report in reports.items():
                if report.current and (wanted := record.wanted(name)) and decision.was_replaced(record, report, wanted):
                    found.setdefault((decision.model_of(report.current), report.current.quantize), []).append(name)
            for (model, quantize), names in found.items():
                record.publish(Publication(**model._asdict(), by="found", only=sorted(names), quantize=quantize))

    def _decide(self, record: LiveRecord, name: str, report: Report, wanted: Publication | None) -> Order | None:
        """Return the device's order, or else set its outcome."""
        if wanted is None:
            if report.current:
                self.outcomes.add(name, "left_alone", reason="the server has no publication for it")
            else:
                self.outcomes.add(name, "unchanged")
            return None
        try:
            if decision.serves_model(report, wanted) and self._has_its_export(record, name, report, wanted):
                self.outcomes.add(name, "unchanged")
            elif reason := decision.why_left_alone(record, name, report, wanted):
                self.outcomes.add(name, "left_alone", reason=reason)
            else:
                return self._order(record, name, report, wanted)
        except MeadowError as error:  # the stored model is lost, or is for another framework
            self.outcomes.failed(name, error, wanted)
        return None

    def _has_its_export(self, record: LiveRecord, name: str, report: Report, wanted: Publication) -> bool:
        if not decision.was_published_otherwise(record, wanted):
            return True
        choice, framework = self._exports.choice_for(wanted, name), self._exports.framework_of(wanted)
        return decision.serves_export(record, report, wanted, choice, framework)

    def _order(self, record: LiveRecord, name: str, report: Report, wanted: Publication) -> Order:
        framework, goes_back = self._exports.framework_of(wanted), decision.serves_withdrawn(record, name, report)
        if not (formats := decision.formats_of(wanted, report, framework)):
            raise _other_framework(name, framework, goes_back)
        choice, republished = (
            self._exports.choice_for(wanted, name),
            decision.is_republished(record, name, report, wanted),
        )
        is_signed = bool(report.signed_jobs)
        return Order(name, wanted, choice, Fallback(formats), report.token, republished, goes_back, is_signed)

    def _install(self, orders: list[Order]) -> None:
        for order, answer in self._transfer.install(orders):
            if isinstance(answer, Report):
                notes = [*filter(None, [order.choice.note]), *order.fallback.notes()]
                self.outcomes.installed(order.device, answer, notes)
            else:
                self.outcomes.failed(order.device, answer, order.publication)


def _other_framework(device: str, framework: str, goes_back: bool) -> MeadowError:
    """Return the error of a device that cannot run its model. Either its image or the model is out of date."""
    error = lacks_runtime(framework)
    if goes_back:
        return MeadowError(error.message, f"Run fleet publish --back --only {device}.", error.code)
    if not is_installed(framework):  # the server has changed too
        return MeadowError(error.message, "Publish a run of the fleet's framework.", error.code)
    return error


def _verdict(code: str, device: str | None, reason: str) -> dict[str, Any]:
    return {"passed": code == "passed", "code": code, "device": device, "reason": reason}

"""The devices of a run: which can take part now, and asking them until a task has its quorum of answers."""

import time
from collections.abc import Iterator, Mapping
from typing import Any, Protocol

from meadow.aggregation.pipeline import Stages
from meadow.data.description import Description
from meadow.protocol.device_limits import SITTING_OUT
from meadow.protocol.pacing import pause
from meadow.protocol.replies import Failure, FrontState, Result
from meadow.protocol.requests import Request
from meadow.rounds.exchange import Exchange
from meadow.rounds.failures import by_reason, devices_failed, too_few_devices
from meadow.rounds.fleet_limits import FleetLimits
from meadow.rounds.front_notices import FrontNotices
from meadow.rounds.link import OFFLINE, Link, Presence
from meadow.rounds.round_task import Attempts, RoundTask
from meadow.runs.history import Progress
from meadow.runs.preparing import Preparing
from meadow.settings import Training
from meadow.trainer.wire import Packet

PREPARING = Failure("preparing", "it is still preparing its data")
FAILURES_SHOWN = 5  # as notices, in one exchange. The round's line has them all

Updates = Iterator[tuple[str, Result]]


class Devices:
    """What the server knows of each device. `Admission` decides which are admitted."""

    def __init__(self, link: Link, progress: Progress, limits: FleetLimits | None = None) -> None:
        self._link, self.limits = link, limits
        self.presence = Presence(frozenset(), frozenset())
        self.described: dict[str, Description] = {}  # the admitted devices that train
        self.evaluators: dict[str, Description] = {}  # kept apart, since they count towards no minimum
        self.refusals = Attempts()
        self.preparing = Preparing(progress)
        self.preparing_since: dict[str, float] = {}

    def look(self) -> Presence:
        """Ask the link who is online, and forget what no longer holds."""
        self.presence = known, online, rejoined = self._link.devices()
        # A restart may have fixed a device, unless our request caused the restart.
        refused = self.refusals.failures
        restarted = [name for name, why in refused.items() if name in rejoined and why.code != "node_error"]
        self.refusals.reset([*(refused.keys() - online), *restarted])
        for admitted in (self.described, self.evaluators):
            for name in admitted.keys() - known:
                del admitted[name]
        for name in self.preparing_since.keys() - online:
            del self.preparing_since[name]
        for name in rejoined:  # a deploy may have changed its role
            self.evaluators.pop(name, None)
        if self.limits:
            self.limits.look(online)
        return self.presence

    @property
    def sitting_out(self) -> dict[str, Failure]:
        """The online devices that are outside their hours, or too hot."""
        return self.limits.sitting_out if self.limits else {}

    def ready(self, admission: "Admits") -> dict[str, Description]:
        """Admit any newcomers, and return the devices that can train or evaluate now."""
        online = self.look().online
        if self.limits and self.limits.hot:
            admission.ask_if_cool(sorted(self.limits.hot))
            self.limits.look(online)
        free = online - set(self.sitting_out)
        if newcomers := sorted(free - {*self.described, *self.evaluators} - self.refusals.out):
            self.preparing.update(admission.admit(newcomers))
            if self.limits:  # a newcomer may be too hot
                self.limits.look(online)
        else:
            self.preparing.done = {}
        return {name: data for name, data in sorted(self.described.items()) if name in free}

    def absent(self) -> dict[str, Failure]:
        """Return every known device that is offline, refused, sitting out or not ready yet, with the reason."""
        offline = dict.fromkeys(self.presence.known - self.presence.online, OFFLINE)
        return self.refusals.failures | dict.fromkeys(self.preparing.done, PREPARING) | self.sitting_out | offline

    def has_waited_enough(self, waited: float, wait_limit: float, needed: int) -> bool:
        """Whether to give up waiting for `needed` devices."""
        is_extended = self.limits and self.limits.extends_wait(waited, wait_limit, needed, self.presence.known)
        return waited >= wait_limit and not is_extended


class Admits(Protocol):
    def admit(self, names: list[str]) -> dict[str, float]:
        """Admit or refuse these devices. Return how far those are that are still preparing their data."""

    def ask_if_cool(self, names: list[str]) -> None:
        """Ask devices that were too hot for nothing, so that their replies show whether they still are."""


class Participants:
    def __init__(
        self, devices: Devices, admission: Admits, exchange: Exchange, settings: Training, progress: Progress
    ) -> None:
        self.devices, self._admission, self._exchange = devices, admission, exchange
        self._settings, self._progress = settings, progress
        self._last_failures: dict[str, Failure | None] = {}
        self._front_notices = FrontNotices(progress)

    def ask(self, task: RoundTask, stages: Stages, alongside: RoundTask | None = None) -> Updates:
        """Ask devices until `task` has its quorum, and yield each accepted update. Raise MeadowError if it cannot.

        `alongside` shares the first messages. Its answers still count later, since both start from the same weights.
        """
        short_since: float | None = None
        announced = None
        while not task.met:
            ready = self.devices.ready(self._admission)
            chosen = [(each, each.choose(_able(each, ready))) for each in (task, alongside) if each]
            if chosen[0][1]:
                yield from self._ask_once(chosen, stages)
                alongside = None
            if task.met:
                break
            self._give_up_if_hopeless(task)
            short_since = short_since or time.monotonic()
            waited, missing = time.monotonic() - short_since, self._missing(task)
            shortfall = f"Round {task.round} needs {task.minimum} device(s) to {task.op}"
            if self.devices.has_waited_enough(waited, self._wait_limit(task), task.minimum):
                raise too_few_devices(f"{shortfall}, and has waited {waited:.0f} s", missing)
            if missing != announced:
                announced = missing
                self._progress.notice(f"{shortfall}. Waiting for {'; '.join(by_reason(missing)) or 'more devices'}")
            self._progress.show(f"Round {task.round}: paused", {name: why.code for name, why in missing.items()})
            time.sleep(pause(0.2, waited))

    def outcomes(self, task: RoundTask) -> dict[str, dict[str, Any]]:
        """Return each known device's figures in a task, or why it has none."""
        absent, able = self.devices.absent(), _able(task, self.devices.described)
        return {name: task.entry(name, absent, able) for name in self.devices.presence.known | set(task.results)}

    def _ask_once(self, chosen: list[tuple[RoundTask, list[str]]], stages: Stages) -> Updates:
        tasks: dict[str, list[RoundTask]] = {}
        for task, names in chosen:
            for name in names:
                tasks.setdefault(name, []).append(task)
        requests = {name: _request(name, tasks[name], stages) for name in sorted(tasks)}
        last = chosen[-1][0]
        activity = f"Round {last.round}/{self._settings.rounds}: {'training' if last.op == 'train' else 'evaluating'}"
        shown, fronts = 0, dict[str, FrontState]()
        for name, reply in self._exchange.ask(requests, self._settings.deadline, activity, stages.whole):
            reply, data = stages.receive(name, reply), self.devices.described[name]
            outcomes = [self._record(task, name, reply, getattr(data, task.part)) for task in tasks[name]]
            yield from ((name, each) for each in outcomes if isinstance(each, Result) and each.weights is not None)
            fronts.update((name, it.figures.front) for it in outcomes if isinstance(it, Result) and it.figures.front)
            failure = next((each for each in outcomes if isinstance(each, Failure)), None)
            is_news = failure != self._last_failures.get(name) and shown < FAILURES_SHOWN
            if failure and is_news and failure.code not in SITTING_OUT:
                shown += 1
                self._progress.notice(f"{name}: {failure.reason}. {failure.hint}".strip())
            self._last_failures[name] = failure
            del reply, outcomes  # before the next arrives
        if fronts:
            self._front_notices.give(fronts)

    def _record(self, task: RoundTask, name: str, reply: Packet | Failure, described: int) -> Result | Failure:
        return task.record(name, reply, described)

    def _wait_limit(self, task: RoundTask) -> float:
        return self._settings.wait_limit

    def _give_up_if_hopeless(self, task: RoundTask) -> None:
        """Raise if too few admitted devices have an attempt left. A device that never joined is not waited for."""
        if task.attempts.out and len(_able(task, self.devices.described) - task.attempts.out) < task.minimum:
            what = f"Round {task.round} failed, as too few devices could {task.op}"
            raise devices_failed(what, task.attempts.failures)

    def _missing(self, task: RoundTask) -> dict[str, Failure]:
        missing = task.attempts.failures | self.devices.absent()
        return {name: why for name, why in sorted(missing.items()) if name not in task.results}


def _request(name: str, tasks: list[RoundTask], stages: Stages) -> Request:
    options, blobs = stages.request(name)
    parts: dict[str, Any] = {task.op: task.request_for(name) for task in tasks}
    return Request(**parts, stages=options, blobs=blobs)


def _able(task: RoundTask, devices: Mapping[str, Description]) -> set[str]:
    return {name for name, data in devices.items() if getattr(data, task.part) > 0 and name in (task.only or devices)}

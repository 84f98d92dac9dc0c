"""Asks devices until a round's duties have their minimum of answers."""

import time
from typing import Any

from meadow.aggregation.weight_transfer import Shipping
from meadow.protocol.pacing import pause
from meadow.protocol.replies import Failure
from meadow.rounds.admission import Members
from meadow.rounds.exchange import Exchange
from meadow.rounds.failures import by_reason, devices_failed, too_few_devices
from meadow.rounds.round_task import Duty
from meadow.runs.progress import Progress
from meadow.settings import Training
from meadow.trainer.wire import Packet

TROUBLES_TOLD = 5  # at once, in one exchange. The round's line, which comes a round later, has them all


class Quorum:
    def __init__(self, members: Members, exchange: Exchange, settings: Training, progress: Progress) -> None:
        self._members = members
        self._exchange = exchange
        self._settings = settings
        self._progress = progress
        self._troubles: dict[str, Failure | None] = {}

    def reach(self, goal: Duty, shipping: Shipping, alongside: Duty | None = None) -> None:
        """Returns when `goal` is met, which it may be already. Raises MeadowError if it cannot be.

        `alongside` shares the first exchange's messages. Answers are kept from one exchange to the next, since
        they all start from the same weights.
        """
        short_since: float | None = None
        announced = None
        while not goal.met:
            ready = self._members.ready()
            chosen = [(duty, duty.choose(self._able(duty, ready))) for duty in (goal, alongside) if duty]
            if chosen[0][1]:
                self._ask(chosen, shipping)
                alongside = None
            if goal.met:
                break
            self._give_up_if_hopeless(goal)
            short_since = short_since or time.monotonic()
            waited, missing = time.monotonic() - short_since, self._missing(goal)
            shortfall = f"Round {goal.round} needs {goal.minimum} device(s) to {goal.op}"
            if waited >= self._settings.wait_limit:
                raise too_few_devices(f"{shortfall}, and has waited {waited:.0f} s", missing)
            if missing != announced:
                announced = missing
                self._progress.notice(f"{shortfall}. Waiting for {'; '.join(by_reason(missing)) or 'more devices'}")
            self._progress.show(f"Round {goal.round}: paused", {name: why.code for name, why in missing.items()})
            time.sleep(pause(0.2, waited))

    def entries(self, duty: Duty) -> dict[str, dict[str, Any]]:
        """Every known device's part in the duty."""
        absent, able = self._members.absent(), self._able(duty, self._members.described)
        return {name: duty.entry(name, absent, able) for name in self._members.presence.known | set(duty.results)}

    def _ask(self, chosen: list[tuple[Duty, list[str]]], shipping: Shipping) -> None:
        requests: dict[str, Packet] = {}
        for duty, names in chosen:
            for name in names:
                requests.setdefault(name, shipping.request(name)).header[duty.op] = duty.arguments(name)
        last = chosen[-1][0]
        activity = f"Round {last.round}/{self._settings.rounds}: {'training' if last.op == 'train' else 'evaluating'}"
        told = 0
        requests = dict(sorted(requests.items()))
        for name, reply in self._exchange.ask(requests, self._settings.deadline, activity, shipping.whole):
            reply = shipping.receive(name, reply)
            data, duties = self._members.described[name], (d for d, _ in chosen if d.op in requests[name].header)
            outcomes = [duty.record(name, reply, getattr(data, duty.part)) for duty in duties]
            failure = next((outcome for outcome in outcomes if isinstance(outcome, Failure)), None)
            if failure and failure != self._troubles.get(name) and told < TROUBLES_TOLD:
                told += 1
                self._progress.notice(f"{name}: {failure.reason}. {failure.hint}".strip())
            self._troubles[name] = failure
            del reply  # before the next arrives

    def _give_up_if_hopeless(self, duty: Duty) -> None:
        """A device that has been here may come back. One that never came does not hold up the bad news."""
        could = self._able(duty, self._members.described) - duty.strikes.out
        if duty.strikes.out and len(could) < duty.minimum:
            what = f"Round {duty.round} failed, as too few devices could {duty.op}"
            raise devices_failed(what, duty.strikes.failures)

    def _missing(self, duty: Duty) -> dict[str, Failure]:
        missing = duty.strikes.failures | self._members.absent()
        return {name: why for name, why in sorted(missing.items()) if name not in duty.results}

    @staticmethod
    def _able(duty: Duty, devices: dict[str, Any]) -> set[str]:
        return {name for name, data in devices.items() if getattr(data, duty.part) > 0}

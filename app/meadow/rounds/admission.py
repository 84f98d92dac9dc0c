"""Which devices can take part: those that are online, whose data fits the run, and that can build its model."""

import time
from collections.abc import Callable, Mapping

from meadow.data.description import Description
from meadow.data.prepare import STOPPING_TIME, read_blocks
from meadow.data.schema import Schema
from meadow.errors import InputError
from meadow.process.trainer import PREPARE_LIMIT
from meadow.protocol.pacing import pause
from meadow.protocol.replies import Failure, Pending, read_description, read_trial
from meadow.rounds.data_plan import DataPlan
from meadow.rounds.exchange import Exchange
from meadow.rounds.failures import by_reason, devices_failed, too_few_devices
from meadow.rounds.link import OFFLINE, Link, Presence
from meadow.rounds.round_task import Strikes
from meadow.rounds.versions import other_versions
from meadow.runs.progress import Preparing, Progress
from meadow.settings import Training
from meadow.text import list_names
from meadow.trainer.wire import Packet

PREPARING = Failure("preparing", "it is still preparing its data")
# How long a device works on its data before it says how far it is: at first, and while rounds wait for it.
FIRST_WAIT, LATER_WAIT = 2.0, 0.2
ANSWER_MARGIN = 60.0
OLD_SPLIT = "an older Meadow reads the data, so test examples change side as it grows. Run fleet deploy."


class Members:
    def __init__(
        self,
        link: Link,
        exchange: Exchange,
        settings: Training,
        progress: Progress,
        plan: DataPlan,
        schema: Schema | None,
        on_admitted: Callable[[dict[str, Description]], None],
    ) -> None:
        self._link = link
        self._exchange = exchange
        self._settings = settings
        self._progress = progress
        self._plan = plan
        self.schema = schema  # None until it is frozen
        self.presence = Presence(frozenset(), frozenset())
        self.described: dict[str, Description] = {}
        self.evaluators: dict[str, Description] = {}  # kept apart, since they count towards no minimum
        self._on_admitted = on_admitted
        self._preparing = Preparing(progress)
        self._preparing_since: dict[str, float] = {}
        self._refusals = Strikes()
        self._trial: Packet | None = None
        self._is_resumed = schema is not None
        self.under_way = False  # from then on, no newcomer holds the others up for longer than a round may take

    def gather(self) -> None:
        """Waits for every known device during the grace period, and after it for the minimum."""
        settings, started = self._settings, time.monotonic()
        needed, announced = settings.devices_needed_to_start, False
        while True:
            waited = time.monotonic() - started
            known, online, _ = self._look()
            if len(online) >= needed and (online == known or waited >= min(settings.grace, settings.wait_limit)):
                ready = self.ready()
                if self._preparing.done:
                    continue  # a class that only one device has must still reach the schema
                if len(ready) >= needed:
                    break
                self._give_up_if_hopeless()
            if waited >= settings.wait_limit:
                raise too_few_devices(f"The run needs {needed} device(s) to start", self.absent())
            if waited >= settings.grace and not announced:
                announced = True
                self._progress.notice(f"Waiting for {list_names(sorted(self.absent())) or 'more devices'}")
            self._progress.show(
                "Waiting for devices", {n: "online" if n in online else "offline" for n in sorted(known)}
            )
            time.sleep(pause(0.1, waited))
        if self.presence.online != self.presence.known:
            self._progress.notice(f"Starting without {list_names(sorted(self.presence.known - self.presence.online))}")
        self._check_enough_test_data()

    def require(self, trial: Packet) -> None:
        """Every device must pass `trial`: those that are here now, and each that comes later."""
        self._trial = trial
        self._try_the_model(sorted(self.described))
        self._give_up_if_hopeless()

    def ready(self) -> dict[str, Description]:
        """Looks again at who is online, and asks newcomers about their data."""
        newcomers = sorted(self._look().online - {*self.described, *self.evaluators} - self._refusals.out)
        self._preparing.update(self._admit(newcomers) if newcomers else {})
        return {name: data for name, data in sorted(self.described.items()) if name in self.presence.online}

    def absent(self) -> dict[str, Failure]:
        """Every known device that is offline, refused or not ready yet, with the reason."""
        offline = dict.fromkeys(self.presence.known - self.presence.online, OFFLINE)
        return self._refusals.failures | dict.fromkeys(self._preparing.done, PREPARING) | offline

    def _look(self) -> Presence:
        self.presence = known, online, rejoined = self._link.devices()
        # It may come back mended, unless it was our request that brought it down.
        restarted = [
            name for name, why in self._refusals.failures.items() if name in rejoined and why.code != "node_error"
        ]
        self._refusals.pardon([*(self._refusals.failures.keys() - online), *restarted])
        for admitted in (self.described, self.evaluators):
            for name in [name for name in admitted if name not in known]:
                del admitted[name]
        for name in self._preparing_since.keys() - online:
            del self._preparing_since[name]
        for name in rejoined:  # a deploy may have changed its role
            self.evaluators.pop(name, None)
        return self.presence

    def _limit(self, at_the_start: float) -> float:
        return min(self._settings.deadline, at_the_start) if self.under_way else at_the_start

    def _admit(self, names: list[str]) -> dict[str, float]:
        """Returns how far those are that have not finished preparing their data."""
        limit = self._limit(self._settings.prepare_limit + ANSWER_MARGIN)
        wait = LATER_WAIT if self.under_way and self._preparing.done.keys() >= set(names) else FIRST_WAIT
        request = Packet({"describe": {"wait": min(wait, limit / 2)}}, {})
        activity = None if self._preparing.done else "Reading data"
        replies = dict(sorted(self._exchange.ask(dict.fromkeys(names, request), limit, activity)))
        answers = {name: read_description(reply) for name, reply in replies.items()}
        answers |= self._overdue(answers)
        pending = {name: answer for name, answer in answers.items() if isinstance(answer, Pending)}
        if stored := [each.image_shapes for each in pending.values() if each.image_shapes is not None]:
            self._plan.settle_image_shape([shape for shapes in stored for shape in shapes])
        refused = {name: answer for name, answer in answers.items() if isinstance(answer, Failure)}
        admitted: dict[str, Description] = {}
        for name, answer in answers.items():
            if not isinstance(answer, Description):
                continue
            if self.schema and (misfit := self.schema.misfit(answer)):
                refused[name] = Failure(
                    "input", misfit, "Prepare its data as on the other devices, or start a new run."
                )
            else:
                admitted[name] = (self.evaluators if answer.evaluate_only else self.described)[name] = answer
                self._progress.findings(name, answer.findings)
        self._refuse(refused)
        self._name_other_versions({name: replies[name] for name in admitted})
        if (old := [name for name in admitted if admitted[name].overview is None]) and not self._plan.reading.is_0_2:
            self._progress.notice(f"Warning: on {list_names(old)}, {OLD_SPLIT}")
        self._refusals.pardon(admitted.keys() & self.evaluators)
        if admitted:
            self._on_admitted(admitted)
        self._try_the_model([name for name in names if name in self.described])
        return {name: each.done for name, each in pending.items()}

    def _overdue(self, answers: Mapping[str, Description | Pending | Failure]) -> dict[str, Failure]:
        """Return a failure for each device that is still preparing after the limit. Its read may be blocked."""
        now, limit, overdue = time.monotonic(), self._settings.prepare_limit, {}
        for name, answer in answers.items():
            since = self._preparing_since.pop(name, now)
            if isinstance(answer, Pending) and now - since > limit + STOPPING_TIME:
                error = read_blocks(limit)
                overdue[name] = Failure(error.code, error.message, error.hint)
            elif isinstance(answer, Pending):
                self._preparing_since[name] = since
        return overdue

    def _try_the_model(self, names: list[str]) -> None:
        if self._trial and names:
            replies = self._exchange.ask(
                dict.fromkeys(names, self._trial), self._limit(PREPARE_LIMIT), "Trying the model"
            )
            self._refuse({name: failure for name, reply in replies if (failure := read_trial(reply))})
        self._refusals.pardon([name for name in names if name in self.described])

    def _name_other_versions(self, replies: dict[str, Packet | Failure]) -> None:
        stated = {name: reply.header.get("versions") for name, reply in replies.items() if isinstance(reply, Packet)}
        for line in by_reason(
            {name: other for name, each in stated.items() if (other := other_versions(each))}, with_hints=True
        ):
            self._progress.notice(line)

    def _refuse(self, failures: dict[str, Failure]) -> None:
        news = {name: failure for name, failure in failures.items() if failure != self._refusals.failures.get(name)}
        for name, failure in failures.items():
            self._refusals.add(name, failure)
            self.described.pop(name, None)
        for line in by_reason(news, with_hints=True):
            self._progress.notice(f"Refused {line}")

    def _give_up_if_hopeless(self) -> None:
        out = self._refusals.out
        if self._is_resumed:  # a deploy during the run upgrades the server first
            out = {name for name in out if self._refusals.failures[name].code != "version"}
        if out and len(self.presence.known - out - set(self.evaluators)) < self._settings.devices_needed_to_start:
            raise devices_failed("The run cannot start", self._refusals.failures)

    def _check_enough_test_data(self) -> None:
        having = sum(data.test > 0 for data in self.described.values())
        if self._settings.evaluate_fraction and having < self._settings.min_evaluate_devices and not self.absent():
            raise InputError(
                f"{having} device(s) have test examples, and training.min_evaluate_devices is "
                f"{self._settings.min_evaluate_devices}",
                "Add data, or set training.evaluate_fraction to 0.",
            )

"""Which devices can take part: those that are online, and whose data fits the run."""

import time

from meadow.data.description import Description
from meadow.data.schema import Schema
from meadow.errors import InputError
from meadow.pacing import pause
from meadow.server.duty import Strikes
from meadow.server.exchange import Exchange
from meadow.server.failures import by_reason, devices_failed, list_names, too_few_devices
from meadow.server.link import OFFLINE, Failure, Link, Presence
from meadow.server.progress import Progress
from meadow.server.replies import read_description
from meadow.settings import Training
from meadow.trainer.wire import Packet
from meadow.trainer_process import PREPARE_LIMIT


class Members:
    def __init__(
        self, link: Link, exchange: Exchange, settings: Training, progress: Progress, schema: Schema | None
    ) -> None:
        self._link = link
        self._exchange = exchange
        self._settings = settings
        self._progress = progress
        self.schema = schema  # None until it is frozen
        self.presence = Presence(frozenset(), frozenset())
        self.described: dict[str, Description] = {}
        self._refusals = Strikes()

    def gather(self) -> None:
        """Waits for every known device during the grace period, and after it for the minimum."""
        settings, started = self._settings, time.monotonic()
        needed, announced = settings.devices_needed_to_start, False
        while True:
            waited = time.monotonic() - started
            self.presence = known, online = self._link.devices()
            if len(online) >= needed and (online == known or waited >= min(settings.grace, settings.wait_limit)):
                if len(self.ready()) >= needed:
                    break
                if self._refusals.out and len(self.presence.known - self._refusals.out) < needed:
                    raise devices_failed("The run cannot start", self._refusals.failures)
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

    def ready(self) -> dict[str, Description]:
        """Looks again at who is online, and asks newcomers about their data."""
        self.presence = self._link.devices()
        self._refusals.pardon(self._refusals.out - self.presence.online)  # it may come back mended
        if newcomers := sorted(self.presence.online - set(self.described) - self._refusals.out):
            self._admit(newcomers)
        return {name: data for name, data in sorted(self.described.items()) if name in self.presence.online}

    def absent(self) -> dict[str, Failure]:
        """Every known device that is offline or refused, with the reason."""
        return self._refusals.failures | dict.fromkeys(self.presence.known - self.presence.online, OFFLINE)

    def _admit(self, names: list[str]) -> None:
        request = Packet({"describe": {"target": self._settings.target}}, {})
        refused = {}
        for name, reply in self._exchange.ask(dict.fromkeys(names, request), PREPARE_LIMIT, "Reading data").items():
            answer = read_description(reply)
            if isinstance(answer, Description) and self.schema and (misfit := self.schema.misfit(answer)):
                answer = Failure("input", misfit, "Prepare its data as on the other devices, or start a new run.")
            if isinstance(answer, Failure):
                self._refusals.add(name, answer)
                refused[name] = answer
            else:
                self._refusals.pardon({name})
                self.described[name] = answer
        for line in by_reason(refused):
            self._progress.notice(f"Refused {line}")

    def _check_enough_test_data(self) -> None:
        having = sum(data.test > 0 for data in self.described.values())
        if self._settings.evaluate_fraction and having < self._settings.min_evaluate_devices and not self.absent():
            raise InputError(
                f"{having} device(s) have test examples, and training.min_evaluate_devices is "
                f"{self._settings.min_evaluate_devices}",
                "Add data, or set training.evaluate_fraction to 0.",
            )

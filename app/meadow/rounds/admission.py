"""Admits a device to a run if its data fits the schema and it can build the model."""

import time
from collections.abc import Mapping
from dataclasses import dataclass

from meadow.data.description import Description
from meadow.data.prepare import STOPPING_TIME, read_blocks
from meadow.data.schema import Schema
from meadow.errors import InputError
from meadow.process.trainer import PREPARE_LIMIT
from meadow.protocol.device_limits import SITTING_OUT
from meadow.protocol.light import NOT_LIGHT
from meadow.protocol.pacing import pause
from meadow.protocol.replies import Failure, Pending, read_description, read_trial
from meadow.protocol.requests import Describe, Request
from meadow.rounds.data_plan import DataPlan
from meadow.rounds.drift import record_drift
from meadow.rounds.exchange import Exchange
from meadow.rounds.failures import by_reason, devices_failed, too_few_devices
from meadow.rounds.light import LightModels, cannot_train_light
from meadow.rounds.participants import Devices
from meadow.rounds.report_data import record_holdings
from meadow.rounds.secure.eligibility import require_enough_to_sum, unable_to_mask
from meadow.rounds.versions import other_versions
from meadow.runs.checkpoints import load_checkpoint
from meadow.runs.folder import RunFolder
from meadow.runs.history import Progress
from meadow.settings import Training
from meadow.text import list_names
from meadow.trainer.wire import Packet

# Seconds that a device works on its data before it reports how far it is: at first, and while rounds wait for it.
FIRST_WAIT, LATER_WAIT = 2.0, 0.2
ANSWER_MARGIN = 60.0
COOL_LIMIT = 10.0  # seconds for a device to say whether it has cooled
OLD_SPLIT = "an older Meadow reads the data, so test examples change side as it grows. Run fleet deploy."


@dataclass(frozen=True)
class Admission:
    """The rules of one phase of a run. What is known of the devices outlasts them, in `devices`."""

    run: RunFolder
    devices: Devices
    exchange: Exchange
    settings: Training
    progress: Progress
    plan: DataPlan
    schema: Schema | None  # None until the devices have agreed on one
    is_resumed: bool
    trial: Request | None = None  # what a device must pass, if the model is a saved one. Its weights stay on disk
    light: LightModels | None = None  # None until the model is built
    under_way: bool = False  # once rounds run, no newcomer may hold them up past the deadline

    def gather(self) -> None:
        """Wait for every known device during the grace period, and after it for the minimum."""
        devices, settings, started = self.devices, self.settings, time.monotonic()
        needed, announced = settings.devices_needed_to_start, False
        while True:
            waited = time.monotonic() - started
            known, online, _ = devices.look()
            if len(online) >= needed and (online == known or waited >= min(settings.grace, settings.wait_limit)):
                ready = devices.ready(self)
                if devices.preparing.done:
                    continue  # a class that only one device has must still reach the schema
                if len(ready) >= needed:
                    break
                self._give_up_if_hopeless()
            if devices.has_waited_enough(waited, settings.wait_limit, needed):
                raise too_few_devices(f"The run needs {needed} device(s) to start", devices.absent())
            if waited >= settings.grace and not announced:
                announced = True
                self.progress.notice(f"Waiting for {list_names(sorted(devices.absent())) or 'more devices'}")
            states = {name: "online" if name in online else "offline" for name in sorted(known)}
            states |= {name: why.code for name, why in devices.sitting_out.items()}
            self.progress.show("Waiting for devices", states)
            time.sleep(pause(0.1, waited))
        if offline := sorted(devices.presence.known - devices.presence.online):
            self.progress.notice(f"Starting without {list_names(offline)}")
        self._check_enough_test_data()

    def try_the_model(self) -> None:
        """Check that the devices that were admitted before the model was built can train it."""
        self._try_the_model(sorted(self.devices.described))
        self._give_up_if_hopeless()

    def admit(self, names: list[str]) -> dict[str, float]:
        """Admit or refuse these devices. Return how far those are that are still preparing their data."""
        devices, replies = self.devices, self._describe(names)
        answers = {name: read_description(reply) for name, reply in replies.items()}
        answers |= self._overdue(answers)
        answers |= self._misfits(answers) | unable_to_mask(self.settings, answers)
        pending = {name: answer for name, answer in answers.items() if isinstance(answer, Pending)}
        if stored := [each.image_shapes for each in pending.values() if each.image_shapes is not None]:
            self.plan.settle_image_shape([shape for shapes in stored for shape in shapes])
        admitted = {name: answer for name, answer in answers.items() if isinstance(answer, Description)}
        for name, data in admitted.items():
            (devices.evaluators if data.evaluate_only else devices.described)[name] = data
            self.progress.findings(name, data.findings)
        self._refuse({name: answer for name, answer in answers.items() if isinstance(answer, Failure)})
        self._warn_of_versions(admitted, replies)
        devices.refusals.reset(admitted.keys() & devices.evaluators)
        if admitted:
            self._record(admitted)
        self._try_the_model([name for name in names if name in devices.described])
        return {name: each.done for name, each in pending.items()}

    def ask_if_cool(self, names: list[str]) -> None:
        for _ in self.exchange.ask(dict.fromkeys(names, Request()), self._limit(COOL_LIMIT), None):
            pass  # the exchange passes each reply to the limits

    def _describe(self, names: list[str]) -> dict[str, Packet | Failure]:
        limit, preparing = self._limit(self.settings.prepare_limit + ANSWER_MARGIN), self.devices.preparing.done
        wait = LATER_WAIT if self.under_way and preparing.keys() >= set(names) else FIRST_WAIT
        part = Describe(wait=min(wait, limit / 2))
        if self.settings.privacy and not self.settings.evaluate_fraction:
            part = Describe(wait=part.wait, evaluates=False)
        requests = dict.fromkeys(names, Request(describe=part))
        return dict(sorted(self.exchange.ask(requests, limit, None if preparing else "Reading data")))

    def _limit(self, at_the_start: float) -> float:
        return min(self.settings.deadline, at_the_start) if self.under_way else at_the_start

    def _overdue(self, answers: Mapping[str, Description | Pending | Failure]) -> dict[str, Failure]:
        """Return a failure for each device that is still preparing after the limit. Its read may be blocked."""
        now, limit, overdue = time.monotonic(), self.settings.prepare_limit, {}
        for name, answer in answers.items():
            since = self.devices.preparing_since.pop(name, now)
            if isinstance(answer, Pending) and now - since > limit + STOPPING_TIME:
                error = read_blocks(limit)
                overdue[name] = Failure(error.code, error.message, error.hint)
            elif isinstance(answer, Pending):
                self.devices.preparing_since[name] = since
        return overdue

    def _misfits(self, answers: Mapping[str, Description | Pending | Failure]) -> dict[str, Failure]:
        return {
            name: Failure("input", misfit, "Prepare its data as on the other devices, or start a new run.")
            for name, answer in answers.items()
            if self.schema and isinstance(answer, Description) and (misfit := self.schema.misfit(answer))
        }

    def _record(self, admitted: dict[str, Description]) -> None:
        record_holdings(self.run, admitted)
        record_drift(self.run, admitted, self.progress)

    def _try_the_model(self, names: list[str]) -> None:
        light = {name for name in names if self.devices.described[name].light}
        if self.light and light:
            self._refuse({name: failure for name in sorted(light) if (failure := self.light.admit(name))})
        if self.trial and (others := [name for name in names if name not in light]):
            blobs = self.trial.blobs or {"weights": load_checkpoint(self.run.initial).weights.tobytes()}
            trial = self.trial.model_copy(update={"blobs": blobs})
            requests, limit = dict.fromkeys(others, trial), self._limit(PREPARE_LIMIT)
            replies = self.exchange.ask(requests, limit, "Trying the model")
            self._refuse({name: failure for name, reply in replies if (failure := read_trial(reply))})
        self.devices.refusals.reset([name for name in names if name in self.devices.described])

    def _warn_of_versions(self, admitted: dict[str, Description], replies: dict[str, Packet | Failure]) -> None:
        packets = {name: reply for name in admitted if isinstance(reply := replies[name], Packet)}
        others = {name: why for name, each in packets.items() if (why := other_versions(each.header.get("versions")))}
        for line in by_reason(others, with_hints=True):
            self.progress.notice(line)
        if (old := [name for name in admitted if admitted[name].overview is None]) and not self.plan.reading.is_0_2:
            self.progress.notice(f"Warning: on {list_names(old)}, {OLD_SPLIT}")

    def _refuse(self, failures: dict[str, Failure]) -> None:
        unable = {name: why for name, why in failures.items() if why.code == NOT_LIGHT}
        if unable and not self.under_way and not self.run.read()["rounds_completed"]:
            raise cannot_train_light(unable)
        for name in failures:
            self.devices.described.pop(name, None)
        refusals = self.devices.refusals
        failures = {name: why for name, why in failures.items() if why.code not in SITTING_OUT}  # asked again later
        news = {name: failure for name, failure in failures.items() if failure != refusals.failures.get(name)}
        for name, failure in failures.items():
            refusals.add(name, failure)
        for line in by_reason(news, with_hints=True):
            self.progress.notice(f"Refused {line}")

    def _give_up_if_hopeless(self) -> None:
        devices, out = self.devices, self.devices.refusals.out
        if self.is_resumed:  # a deploy during the run upgrades the server first
            out = {name for name in out if devices.refusals.failures[name].code != "version"}
        if out and len(devices.presence.known - out - set(devices.evaluators)) < self.settings.devices_needed_to_start:
            raise devices_failed("The run cannot start", devices.refusals.failures)

    def _check_enough_test_data(self) -> None:
        settings, having = self.settings, sum(data.test > 0 for data in self.devices.described.values())
        require_enough_to_sum(settings, self.devices)
        if settings.evaluate_fraction and having < settings.min_evaluate_devices and not self.devices.absent():
            raise InputError(
                f"{having} device(s) have test examples, and training.min_evaluate_devices is "
                f"{settings.min_evaluate_devices}",
                "Add data, or set training.evaluate_fraction to 0.",
            )

"""One exchange: send some devices a request each, and wait until all have answered or the time is up."""

import hashlib
import time
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any

from meadow.protocol.light import LACKING
from meadow.protocol.pacing import Pace
from meadow.protocol.replies import Failure
from meadow.protocol.requests import Context, Request
from meadow.rounds.data_plan import DataPlan
from meadow.rounds.fleet_limits import FleetLimits
from meadow.rounds.link import Link
from meadow.rounds.metrics import Meter
from meadow.rounds.privacy_record import PrivacyRecord
from meadow.rounds.run_config import RunConfig
from meadow.runs.history import Progress
from meadow.trainer.wire import Packet

WORKING = "working"
LACKS = {"missing_inputs", "missing_weights"}
ROLE_UNKNOWN = {"describe", "measure"}  # these may go to a light device that the server does not know to be one
LARGE_INPUT = 1 << 22  # bytes
LOOK_EVERY = 0.5  # seconds between checks for devices that have gone offline
REPORTING_TIME = 2.0  # a device stops this much early, so that its reason still arrives

Replies = Iterator[tuple[str, Packet | Failure]]


class RunInputs:
    """The blobs that a device needs once in a run: the user's code, the model's definition and frozen weights."""

    def __init__(self) -> None:
        self.digests: dict[str, str] = {}
        self.needs: set[str] = set()  # the features that the model needs of a device
        self.light: dict[str, dict[str, dict[str, str]]] = {}  # the light devices, each with its `Context.light`
        self.next_for_light: Callable[[str, Packet, Packet], Packet | Failure] | None = None  # see rounds/light.py
        self._blobs: dict[str, bytes] = {}
        self._sent: dict[str, set[str]] = {}
        self._lacking: set[str] = set()  # the devices that have asked for the blobs

    def add(self, name: str, blob: bytes) -> None:
        self._blobs[name] = blob
        self.digests[name] = hashlib.sha256(blob).hexdigest()

    def blob(self, digest: str) -> bytes:
        return next(self._blobs[name] for name, own in self.digests.items() if own == digest)

    def unsent_to(self, device: str, may_be_light: bool = False) -> dict[str, bytes]:
        """Return the blobs that a device has not been sent, and count them as sent.

        A light device gets none. One that `may_be_light` must ask for a large one, which might not fit its memory.
        """
        if device in self.light:
            return {}
        sent = self._sent.setdefault(device, set())
        blobs = {name: blob for name, blob in self._blobs.items() if name not in sent}
        if may_be_light and device not in self._lacking:
            blobs = {name: blob for name, blob in blobs.items() if len(blob) < LARGE_INPUT}
        sent.update(blobs)
        return blobs

    def forget(self, device: str) -> None:
        self._sent.pop(device, None)
        self.light.pop(device, None)  # only a device that has a framework asks for the blobs
        self._lacking.add(device)


class Exchange:
    def __init__(
        self,
        link: Link,
        inputs: RunInputs,
        config: RunConfig,
        plan: DataPlan,
        progress: Progress,
        limits: FleetLimits | None = None,
    ) -> None:
        self._link, self._inputs, self._config, self._plan, self._progress = link, inputs, config, plan, progress
        self._limits = limits
        self.meter = Meter()

    @cached_property
    def _privacy(self) -> PrivacyRecord | None:
        return PrivacyRecord(self._config, self._progress) if self._config.settings.privacy else None

    @property
    def input_digests(self) -> dict[str, str]:
        return self._inputs.digests

    def ask(
        self, requests: Mapping[str, Request], limit: float, activity: str | None, whole_weights: bytes = b""
    ) -> Replies:
        """Yield each device's answer once, as it comes. Without an `activity`, the progress shown before stays.

        `whole_weights` go to a device that cannot read the compressed ones in its request.
        """
        packets = {name: self._encode(request) for name, request in requests.items()}
        replies = self._ask(packets, limit, activity, whole_weights)
        return self._privacy.noting(replies) if self._privacy else replies

    def _ask(self, requests: Mapping[str, Packet], limit: float, activity: str | None, whole_weights: bytes) -> Replies:
        is_work = all("secure_sum" not in each.header for each in requests.values())  # the limits are for work alone
        if is_work and self._limits and (outside := self._limits.outside_hours(requests)):
            yield from outside.items()
            requests = {name: request for name, request in requests.items() if name not in outside}
        started, patience = time.monotonic(), self._link.time_for(len(requests), limit)
        states = dict.fromkeys(requests, WORKING)
        sent_twice: set[str] = set()
        pace = Pace.for_fleet(len(self._link.devices().known))
        self._send(requests, limit, pace)
        while WORKING in states.values():
            if activity:
                self._progress.show(activity, states)
            waited = time.monotonic() - started
            if waited >= patience:
                break
            for name, reply in self._link.poll(min(LOOK_EVERY, patience - waited)):
                if states.get(name) != WORKING:  # a repeat, which must not count twice
                    continue
                self.meter.add(name, reply)
                if is_work and self._limits:
                    self._limits.note(name, reply)
                if isinstance(reply, Packet) and LACKING in reply.header and self._inputs.next_for_light:
                    reply = self._inputs.next_for_light(name, requests[name], reply)
                    if isinstance(reply, Packet):  # a piece of the light model, or the request again
                        self._send({name: reply}, min(limit, max(0, patience - waited)), pace)
                        continue
                if isinstance(reply, Packet) and reply.header.keys() & LACKS and name not in sent_twice:
                    sent_twice.add(name)
                    if "missing_inputs" in reply.header:
                        self._inputs.forget(name)
                    header, blobs = requests[name]
                    if "compression" in header:
                        blobs = {key: blob for key, blob in blobs.items() if not key.startswith("packed")}
                        blobs["weights"] = whole_weights
                    self._send({name: Packet(header, blobs)}, min(limit, max(0, patience - waited)), pace)
                else:
                    states[name] = "failed" if isinstance(reply, Failure) or "error" in reply.header else "done"
                    yield name, reply
                del reply  # before the next arrives
        self._link.withdraw()
        late = Failure("late", f"it did not answer within {limit:g} s", "Raise training.deadline.")
        yield from ((name, late) for name, state in states.items() if state == WORKING)

    def _send(self, requests: Mapping[str, Packet], limit: float, pace: Pace) -> None:
        device_limit, packets = limit - min(REPORTING_TIME, limit / 10), {}
        for name, (header, blobs) in requests.items():
            context = self._context(name, list(header), device_limit, pace)
            if self._limits and (own := self._limits.for_request(name)):  # named as a need, so that 0.2 refuses it
                context |= {"limits": own.model_dump(), "needs": sorted({*context["needs"], "limits"})}
            unsent = self._inputs.unsent_to(name, may_be_light=bool(header.keys() & ROLE_UNKNOWN))
            packets[name] = Packet(context | header, blobs | unsent)
        self._link.send(packets, limit)

    def _context(self, name: str, asked: list[str], limit: float, pace: Pace) -> dict[str, Any]:
        config = self._config
        return Context(
            run=config.run_id,
            data=self._plan.options(name),
            gpu=config.device_gpu.get(name, config.gpu),
            inputs=self._inputs.digests,
            light=self._inputs.light.get(name),
            framework=config.settings.framework,
            limit=limit,
            pace=pace,
            privacy=config.device_settings.get(name, config.settings).privacy,
            privacy_spent=self._privacy.spent_by(name) if self._privacy else None,
            signature=config.signature,
            night=config.night,
            needs=sorted({*asked, *config.needs, *self._inputs.needs}),
        ).model_dump()

    @staticmethod
    def _encode(request: Request) -> Packet:
        return Packet(request.stages | request.model_dump(exclude_unset=True, serialize_as_any=True), request.blobs)

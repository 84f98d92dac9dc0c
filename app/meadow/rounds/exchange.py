"""One exchange: ask some devices, and wait until all have answered or the time is up."""

import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from meadow.protocol.pacing import Pace
from meadow.protocol.replies import Failure
from meadow.rounds.link import Link
from meadow.rounds.meter import Meter
from meadow.rounds.run_inputs import RunInputs
from meadow.runs.progress import Progress
from meadow.trainer.wire import Packet

WORKING = "working"
LACKS = {"missing_inputs", "missing_weights"}
LOOK_EVERY = 0.5  # for devices that have gone offline
REPORTING_TIME = 2.0  # a device stops this much early, so that the reason still arrives


class Exchange:
    def __init__(
        self, link: Link, inputs: RunInputs, header_for: Callable[[str], dict[str, Any]], progress: Progress
    ) -> None:
        """`header_for` gives what goes into every request to a device."""
        self._link = link
        self._inputs = inputs
        self._header_for = header_for
        self._progress = progress
        self.meter = Meter()

    def ask(
        self, requests: Mapping[str, Packet], limit: float, activity: str | None, whole_weights: bytes = b""
    ) -> Iterator[tuple[str, Packet | Failure]]:
        """Yields each device's answer as it comes. Without an `activity`, what was shown before stays.

        `whole_weights` go to a device that cannot read the compressed ones in its request.
        """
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
                self.meter.add(name, reply)
                if isinstance(reply, Packet) and reply.header.keys() & LACKS and name not in sent_twice:
                    sent_twice.add(name)
                    if "missing_inputs" in reply.header:
                        self._inputs.forget(name)
                    header, blobs = requests[name]
                    again = Packet(header, {"weights": whole_weights} if "compression" in header else blobs)
                    self._send({name: again}, min(limit, max(0, patience - waited)), pace)
                else:
                    states[name] = "failed" if isinstance(reply, Failure) or "error" in reply.header else "done"
                    yield name, reply
                del reply  # before the next arrives
        self._link.withdraw()
        late = Failure("late", f"it did not answer within {limit:g} s", "Raise training.deadline.")
        yield from ((name, late) for name, state in states.items() if state == WORKING)

    def _send(self, requests: Mapping[str, Packet], limit: float, pace: Pace) -> None:
        common = {
            "inputs": self._inputs.digests,
            "limit": limit - min(REPORTING_TIME, limit / 10),
            "pace": pace,
        }
        packets = {
            name: Packet(self._header_for(name) | common | request.header, request.blobs | self._inputs.unsent_to(name))
            for name, request in requests.items()
        }
        self._link.send(packets, limit)

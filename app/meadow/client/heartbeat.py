"""Joins the server and stays joined, in a thread of its own, so that a node in mid-training rejoins too."""

import logging
import threading
import time
from contextlib import suppress
from pathlib import Path

from meadow.flower.node_api import NodeApi, NotJoined, Unreachable
from meadow.flower.objects import Gone
from meadow.protocol.pacing import SLOWEST_POLL, Pace, pause

NOT_ACCEPTED = "it has not accepted this device's key yet"
LEAVE_LIMIT = 2.0
SILENCE = 0.6  # send a heartbeat after this share of the interval with no contact: a little longer than a long poll

log = logging.getLogger(__name__)


class Heartbeat:
    def __init__(self, api: NodeApi, online: Path | None = None) -> None:
        """The file `online` is kept in existence while this node is joined, for a health check."""
        self._api = api
        self._online = online
        self._due = threading.Event()
        self._leaving = False
        self._heard_at = time.monotonic()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self.joined = threading.Event()
        self._asked_pace = Pace()

    @property
    def pace(self) -> Pace:
        """The pace for the fleet's size. A server of Meadow 0.2 states it only in its requests."""
        return self._api.pace or self._asked_pace

    @pace.setter
    def pace(self, asked: Pace) -> None:
        self._asked_pace = asked

    def start(self) -> None:
        self._thread.start()

    def note_poll(self) -> None:
        """Record that the server has answered a poll, which counts as a heartbeat."""
        self._heard_at = time.monotonic()

    def beat_now(self) -> None:
        self._due.set()

    def leave(self) -> None:
        """Tell the server that this node is leaving, so that no round waits for it."""
        self._leaving = True
        self.beat_now()
        if self.joined.is_set():
            self._thread.join(LEAVE_LIMIT)  # the server may be gone too

    def _run(self) -> None:
        reported: str | None = ""
        backoff = 0.0
        while not self._leaving:
            self._due.clear()
            interval = self._own_interval()
            if (trouble := self._beat(interval)) != reported:
                log.info(f"Waiting for the server: {trouble}" if trouble else "Connected")
                reported = trouble
            if trouble:
                # Each refusal costs the server time, and a large fleet is refused while its keys are registered.
                backoff = min(2 * backoff or self.pace.retry, SLOWEST_POLL) if trouble == NOT_ACCEPTED else 0
                time.sleep(pause(max(self.pace.retry, backoff), time.monotonic() - self._heard_at))
            else:
                self._heard_at, backoff = time.monotonic(), 0
                self._wait_until_due(interval)
        with suppress(NotJoined, Unreachable, Gone):
            self._api.leave()

    def _own_interval(self) -> float:
        """Return the interval to name in a heartbeat. A server that states the pace lengthens the shortest itself."""
        return (Pace() if self._api.pace else self._asked_pace).heartbeat

    def _wait_until_due(self, interval: float) -> None:
        while self._own_interval() == interval:
            left = self._heard_at + SILENCE * self.pace.heartbeat - time.monotonic()
            if left <= 0 or self._due.wait(min(left, SILENCE * Pace().heartbeat)):  # the fleet may shrink meanwhile
                return

    def _beat(self, interval: float) -> str | None:
        """Send a heartbeat or join, and return what went wrong, if anything."""
        try:
            self._api.join(interval)
        except (NotJoined, Unreachable, Gone) as error:
            self.joined.clear()
            if self._online:
                self._online.unlink(missing_ok=True)
            return str(error) or NOT_ACCEPTED
        self.joined.set()
        if self._online:
            with suppress(OSError):  # a full disk is no reason to drop out
                self._online.touch()
        return None

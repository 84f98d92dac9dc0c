"""Joins the server and stays joined, in a thread of its own, so that a node in mid-training rejoins too."""

import logging
import threading
import time
from contextlib import suppress
from pathlib import Path

from meadow.flower.node_api import NodeApi, NotJoined, Unreachable
from meadow.flower.objects import Gone
from meadow.protocol.pacing import Pace, pause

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
        self.pace = Pace()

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
        while not self._leaving:
            self._due.clear()
            interval = self.pace.heartbeat
            if (trouble := self._beat(interval)) != reported:
                log.info(f"Waiting for the server: {trouble}" if trouble else "Connected")
                reported = trouble
            if trouble:
                time.sleep(pause(self.pace.retry, time.monotonic() - self._heard_at))
            else:
                self._heard_at = time.monotonic()
                self._wait_until_due(interval)
        with suppress(NotJoined, Unreachable, Gone):
            self._api.leave()

    def _wait_until_due(self, interval: float) -> None:
        while self.pace.heartbeat == interval and (left := self._heard_at + SILENCE * interval - time.monotonic()) > 0:
            if self._due.wait(left):
                return

    def _beat(self, interval: float) -> str | None:
        """Send a heartbeat or join, and return what went wrong, if anything."""
        try:
            self._api.join(interval)
        except (NotJoined, Unreachable, Gone) as error:
            self.joined.clear()
            if self._online:
                self._online.unlink(missing_ok=True)
            return str(error) or "it has not accepted this device's key yet"
        self.joined.set()
        if self._online:
            with suppress(OSError):  # a full disk is no reason to drop out
                self._online.touch()
        return None

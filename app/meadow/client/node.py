"""A node that stays up and runs the ClientApp in its own process, where the stock one starts a process a message."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn, TypeVar

from flwr.app import Context, Error, Message, RecordDict, UserConfig
from flwr.clientapp import ClientApp

from meadow.client.journal import Journal
from meadow.flower.node_api import Answer, Delivery, NodeApi, NotJoined, Unreachable
from meadow.flower.objects import Gone
from meadow.pacing import Pace, pause
from meadow.protocol import from_records

ATTEMPTS = 2  # a message that has brought the node down twice is answered with an error
LEAVE_LIMIT = 2.0
UNKNOWN_ERROR = 0  # Flower's code

log = logging.getLogger(__name__)
Result = TypeVar("Result")


class Node:
    def __init__(
        self, api: NodeApi, journal: Journal, app: ClientApp, config: UserConfig, online: Path | None = None
    ) -> None:
        """The file `online` exists while the server knows us, for a health check."""
        self._online = online
        self._api = api
        self._journal = journal
        self._app = app
        self._config = config
        self._pace = Pace()
        self._joined = threading.Event()

    def run(self) -> NoReturn:
        threading.Thread(target=self._beat, daemon=True).start()
        while True:
            self._join()
            try:
                self._serve()
            except (NotJoined, Unreachable, Gone):
                self._joined.clear()
                time.sleep(self._pace.poll)

    def leave(self) -> None:
        """Tells the server, so that no round waits for this node."""

        def tell() -> None:
            with suppress(NotJoined, Unreachable, Gone):
                self._api.leave()

        if self._joined.is_set():
            self._joined.clear()
            messenger = threading.Thread(target=tell, daemon=True)  # the server may be gone too
            messenger.start()
            messenger.join(LEAVE_LIMIT)

    def _join(self) -> None:
        started, reported = time.monotonic(), None
        if self._online:
            self._online.unlink(missing_ok=True)
        while True:
            try:
                self._api.join(self._journal.node_id, self._pace.heartbeat)
                break
            except (NotJoined, Unreachable, Gone) as error:
                reason = str(error) or "it has not accepted this device's key yet"
            if reason != reported:
                log.info("Waiting for the server: %s", reported := reason)
            time.sleep(pause(self._pace.poll, time.monotonic() - started))
        self._journal.joined(self._api.node_id)
        self._joined.set()
        if self._online:
            self._online.touch()
        log.info("Connected")

    def _serve(self) -> NoReturn:
        if self._journal.message:
            self._handle(Delivery(self._journal.message))
        idle_since = time.monotonic()
        while True:
            if delivery := self._api.take():
                self._handle(delivery)
                idle_since = time.monotonic()
            time.sleep(pause(self._pace.poll, time.monotonic() - idle_since))

    def _handle(self, delivery: Delivery) -> None:
        self._journal.attempting(delivery.saved)
        try:
            answer = Answer(delivery, self._reply_to(delivery))
            self._persist(delivery, lambda: self._api.send(answer))
        except Gone:
            log.info("The server no longer wants this answer")
        self._journal.finished()

    def _reply_to(self, delivery: Delivery) -> Message:
        if self._journal.attempts > ATTEMPTS:
            return Message(Error(UNKNOWN_ERROR, "its node went down twice on this request"), reply_to=delivery.envelope)
        try:
            message = self._persist(delivery, lambda: self._api.fetch(delivery))
            self._pace = Pace(*from_records(message.content).header["pace"])
            return self._app(message, Context(delivery.run_id, self._api.node_id, self._config, RecordDict(), {}))
        except (Gone, NotJoined):
            raise
        except Exception as error:
            log.exception("The request failed")
            return Message(Error(UNKNOWN_ERROR, f"{type(error).__name__}: {error}"), reply_to=delivery.envelope)

    def _persist(self, delivery: Delivery, step: Callable[[], Result | None]) -> Result:
        """Repeats a step until it has a result, or the message expires."""
        started = time.monotonic()
        while self._api.server_time() < delivery.expires:
            with suppress(Unreachable):
                if (result := step()) is not None:
                    return result
            time.sleep(pause(self._pace.poll / 5, time.monotonic() - started))
        raise Gone

    def _beat(self) -> None:
        while self._joined.wait():
            interval = self._pace.heartbeat
            with suppress(NotJoined, Unreachable, Gone):  # the main loop meets these too, and deals with them
                self._api.beat(interval)
            time.sleep(interval / 2)

"""A node that stays up and runs the ClientApp in its own process, where Flower's starts a process per message.

The node stores nothing: after a restart, the server delivers the open request again.
"""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn, TypeVar

from flwr.app import Context, Error, Message, RecordDict, UserConfig
from flwr.clientapp import ClientApp

from meadow.client.heartbeat import Heartbeat
from meadow.flower.field_encoding import LONGEST_POLL, NODE_FAILED
from meadow.flower.node_api import Answer, Delivery, NodeApi, NotJoined, Stalled, Unreachable
from meadow.flower.objects import Gone
from meadow.protocol.pacing import Pace, pause
from meadow.protocol.records import OtherProtocol, from_records

REST_AFTER_RUN = 30.0  # seconds for which the trainer stays loaded, in case another run follows at once
REST_UNHEARD = 900.0  # the same, after losing the server in mid-run

log = logging.getLogger(__name__)
Result = TypeVar("Result")


class Node:
    def __init__(
        self, api: NodeApi, heartbeat: Heartbeat, app: ClientApp, config: UserConfig, rest: Callable[[], None]
    ) -> None:
        """`rest` is called repeatedly between runs, to free the trainer's memory."""
        self._api = api
        self._heartbeat = heartbeat
        self._app = app
        self._config = config
        self._rest = rest
        self._has_stalled = False

    def run(self) -> NoReturn:
        self._heartbeat.start()
        heard_at = needed_at = time.monotonic()
        while True:
            if self._heartbeat.joined.wait(LONGEST_POLL) and self._serve():
                heard_at = time.monotonic()
                needed_at = heard_at if self._api.run_is_on else needed_at
            elif not self._has_stalled:  # a stalled poll has waited enough
                time.sleep(pause(self._heartbeat.pace.retry, time.monotonic() - heard_at))
            if time.monotonic() - needed_at > (REST_UNHEARD if self._api.run_is_on else REST_AFTER_RUN):
                self._rest()

    def _serve(self) -> bool:
        """Poll once and handle any request. Return whether the server answered."""
        self._has_stalled = False
        try:
            delivery = self._api.take(self._heartbeat.pace.hold)
            self._heartbeat.note_poll()
            if delivery:
                self._handle(delivery)
        except Stalled:
            self._has_stalled = True
            return False
        except (NotJoined, Unreachable, Gone):
            self._heartbeat.beat_now()
            return False
        return True

    def _handle(self, delivery: Delivery) -> None:
        try:
            answer = Answer(delivery, self._reply_to(delivery))
            self._retry(delivery, lambda: self._api.send(answer))
        except Gone:
            log.info("The server no longer wants this answer")

    def _reply_to(self, delivery: Delivery) -> Message:
        try:
            started = time.monotonic()
            message = self._retry(delivery, lambda: self._api.fetch(delivery))
            config = self._config | {"received_in": time.monotonic() - started}
            with suppress(OtherProtocol):  # the ClientApp reports a mismatch of protocols
                self._heartbeat.pace = Pace(*from_records(message.content).header["pace"])
            return self._app(message, Context(delivery.run_id, self._api.node_id, config, RecordDict(), {}))
        except (Gone, NotJoined):
            raise
        except Exception as error:
            log.exception("The request failed")
            # The text may quote the data.
            reason = f"{type(error).__name__}, whose text is in the device's log"
            return Message(Error(NODE_FAILED, reason), reply_to=delivery.envelope)

    def _retry(self, delivery: Delivery, step: Callable[[], Result | None]) -> Result:
        """Repeat a step until it has a result. Raise Gone once the message expires."""
        started = time.monotonic()
        while self._api.server_time() < delivery.expires:
            with suppress(Unreachable):
                if (result := step()) is not None:
                    return result
            time.sleep(pause(self._heartbeat.pace.retry / 5, time.monotonic() - started))
        raise Gone

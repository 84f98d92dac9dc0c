"""Notices within seconds that a connection has been dropped in silence, and gives a slow link the time that it needs.

A call has stalled when no byte has moved for a few seconds longer than such calls have lately taken. A busy server
looks the same, so that limit grows with the fleet. TCP has a limit of its own, which need not grow, since the server's
kernel answers TCP however busy the server is. Only a proxy in between hides a dropped connection from TCP.
"""

import math
import socket
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple
from weakref import WeakSet

import httpx
from flwr.supercore.protobuf.client import ProtobufCall, ProtobufRequestContext

from meadow.flower.field_encoding import KEEP_ALIVE, asked_wait

SHORTEST, LONGEST = 3.0, 30.0  # seconds without progress
FIRST_GUESS = 1.5  # seconds for the first call
SLACK = 3  # a call may take this many times as long as expected. Each stall in a row multiplies its limit by this too
FADING = 0.8  # what each call leaves of the memory of a slower one
SAFE_IDLE = 1.0  # seconds for which an idle connection is always used again
HEADER_BYTES, SMALL_BYTES = 1000, 4000
PIECE_BYTES = 1 << 16
PROBE_AFTER, PROBES = 3, 2  # TCP probes a silent connection after so many seconds, and then once a second


class Timing(NamedTuple):
    seconds: float
    size: int  # of the request


class Pieces(httpx.SyncByteStream):
    """A request's body in pieces, so that a timeout limits each piece and not the whole upload."""

    def __init__(self, body: bytes) -> None:
        self._body = body

    def __iter__(self) -> Iterator[bytes]:
        return (self._body[start : start + PIECE_BYTES] for start in range(0, len(self._body), PIECE_BYTES))


class StallGuard:
    """An interceptor that sets each call's time limits. A call that stalls raises httpx.TimeoutException."""

    def __init__(self) -> None:
        self.server_delay = SHORTEST  # how long a busy server may take to answer
        self._timings: dict[str, Timing] = {}  # by call
        self._round_trip = Timing(FIRST_GUESS, HEADER_BYTES)  # of the latest small call
        self._used_at, self._longest_idle = -math.inf, float(KEEP_ALIVE)
        self._stalls = 0  # in a row
        self._sockets = WeakSet[socket.socket]()

    def intercept(self, context: ProtobufRequestContext, call_next: ProtobufCall) -> httpx.Response:
        request, size = context.request, HEADER_BYTES + len(context.request.content)
        held = asked_wait(getattr(context.message, "message_ids", ()))
        limit = self._limit(context.rpc_method, size)
        longer = max(limit, self.server_delay)

        def note_connection(event: str, details: dict[str, Any]) -> None:
            if event.endswith("start_tls.complete"):
                self._sockets.add(new := details["return_value"].get_extra_info("socket"))
                _watch(new, limit)

        request.stream = Pieces(request.content)
        request.extensions["timeout"] = httpx.Timeout(longer, read=held + longer).as_dict()
        request.extensions["trace"] = note_connection
        started = time.monotonic()
        if (idle := started - self._used_at) > self._longest_idle:
            self._end_connections()
        self._watch_all(limit)
        try:
            response = call_next(context)
        except httpx.TransportError as error:
            if time.monotonic() - started < limit:
                raise
            self._stalls += 1
            if SAFE_IDLE < idle <= self._longest_idle:  # a router may be dropping connections that are idle for so long
                self._longest_idle = max(SAFE_IDLE, idle / 2)
            if isinstance(error, httpx.TimeoutException):
                raise
            raise httpx.ReadTimeout("TCP gave up") from error  # TLS reports that as the end of the stream
        finally:
            self._watch_all(None)
            self._used_at = time.monotonic()
        self._stalls = 0
        # A poll that ends early says nothing about the link.
        if response.is_success and (seconds := self._used_at - started - held) > 0:
            self._note_time(context.rpc_method, Timing(seconds, size), len(response.content))
        return response

    def _limit(self, call: str, size: int) -> float:
        """Return the seconds for which a call with a request of `size` bytes may make no progress."""
        timing = self._timings.get(call, self._round_trip)
        expected = max(self._round_trip.seconds, timing.seconds * max(1, size / timing.size))
        return min((SHORTEST + SLACK * expected) * SLACK ** min(self._stalls, 3), LONGEST)

    def _note_time(self, call: str, timing: Timing, received: int) -> None:
        if timing.size + received < SMALL_BYTES:
            self._round_trip = timing
        slowest = max(timing.seconds, FADING * self._timings.get(call, timing).seconds)
        self._timings[call] = Timing(slowest, timing.size)

    def _end_connections(self) -> None:
        for each in list(self._sockets):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)  # httpx then sees that it has ended, and opens another

    def _watch_all(self, limit: float | None) -> None:
        for each in list(self._sockets):
            _watch(each, limit)


def _watch(connection: socket.socket, limit: float | None) -> None:
    """Have TCP end the connection if its peer is silent for `limit` seconds and the probes. None stops the probes."""
    with suppress(OSError, AttributeError):  # it has been closed, or this is not Linux
        if limit is not None:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, round(1000 * (int(limit) + PROBES)))
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, PROBE_AFTER)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 1)
            # Without this, the kernel takes megabytes at once, and their slow upload looks like a silent server.
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, PIECE_BYTES)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, limit is not None)

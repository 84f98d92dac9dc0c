"""Prepares data in a thread, so that the caller can report progress and never waits past the time limit."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, InvalidStateError, wait
from contextlib import suppress

from meadow.data.dataset import Dataset
from meadow.data.decoding import OnProgress
from meadow.data.prepare import STOPPING_TIME, read_blocks, within

REPORT_EVERY = 0.2


class Preparation:
    """Data being prepared in a thread. A blocked read, as on a stale mount, cannot be interrupted.

    So at the time limit the thread is abandoned, and the result is an error.
    """

    def __init__(self, purpose: object, work: Callable[[OnProgress], Dataset], limit: float) -> None:
        self.purpose = purpose
        self.done = 0.0
        self.result: Future[Dataset] = Future()
        self._cancelled = False
        self._limit, self._ends = limit, time.monotonic() + limit + STOPPING_TIME
        threading.Thread(target=self._run, args=[work, limit], daemon=True).start()

    def wait(self, limit: float | None) -> bool:
        """Wait up to `limit` seconds, and return whether `result` is ready. Without a `limit`, wait until it is."""
        left = max(0, self._ends - time.monotonic())
        wait([self.result], left if limit is None else min(limit, left))
        if limit is None or left <= limit:
            with suppress(InvalidStateError):
                self.result.set_exception(read_blocks(self._limit))
        return self.result.done()

    def dataset(self, on_progress: OnProgress = lambda _: None) -> Dataset:
        """Wait for the result, and raise what the work raised."""
        try:
            while not self.wait(REPORT_EVERY):
                on_progress(self.done)
        except BaseException:  # such as Ctrl-C
            self.cancel()
            raise
        return self.result.result()

    def cancel(self) -> None:
        self._cancelled = True
        self.wait(STOPPING_TIME)

    def _run(self, work: Callable[[OnProgress], Dataset], limit: float) -> None:
        with suppress(InvalidStateError):  # the time limit has already set the result
            try:
                self.result.set_result(work(within(limit, self._advance)))
            except Exception as error:
                self.result.set_exception(error)

    def _advance(self, done: float) -> None:
        if self._cancelled:
            raise CancelledError
        self.done = done

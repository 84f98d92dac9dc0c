"""Prepares data in the background, so that the device can say how far it is, and no round waits for it."""

import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, wait

from meadow.data.dataset import Dataset
from meadow.data.decoding import OnProgress
from meadow.data.prepare import within


class Preparation:
    def __init__(self, purpose: object, work: Callable[[OnProgress], Dataset], limit: float) -> None:
        self.purpose = purpose
        self.done = 0.0
        self.result: Future[Dataset] = Future()
        self._cancelled = False
        threading.Thread(target=self._run, args=[work, limit], daemon=True).start()

    def wait(self, limit: float | None) -> bool:
        return bool(wait([self.result], limit).done)

    def cancel(self) -> None:
        self._cancelled = True
        self.wait(None)

    def _run(self, work: Callable[[OnProgress], Dataset], limit: float) -> None:
        try:
            self.result.set_result(work(within(limit, self._advance)))
        except Exception as error:
            self.result.set_exception(error)

    def _advance(self, done: float) -> None:
        if self._cancelled:
            raise CancelledError
        self.done = done

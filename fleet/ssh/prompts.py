"""Questions for the user: one at a time, and none without a terminal. Secrets stay in this process's memory."""

import atexit
import getpass
import sys
import termios
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

TRIES = 3
GUESSES = 2  # known secrets to try before asking, since sshd hangs up after a few wrong ones


class Prompts:
    def __init__(self) -> None:
        self.possible = sys.stdin is not None and sys.stdin.isatty()
        self._lock = threading.RLock()
        self._secrets: dict[str, list[str]] = {}
        self._answers: dict[str, str] = {}  # by question
        self._declined: set[str] = set()
        self._of_thread = threading.local()

    @property
    def waits(self) -> int:
        """How often this thread has waited for the user, on its own question or on another thread's."""
        return int(getattr(self._of_thread, "waits", 0))

    def confirm(self, question: str) -> bool:
        if not self.possible:
            return False
        with self._waiting_for_user():
            print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
            return sys.stdin.readline().strip().lower() in ("y", "yes")

    def offer(self, kind: str, secret: str) -> None:
        self._secrets.setdefault(kind, []).append(secret)

    def unlock(self, kind: str, question: str, fits: Callable[[str], bool]) -> str | None:
        """Return a secret that `fits`: try the known ones of this kind, and then ask. An empty answer gives up."""
        tried: list[str] = []

        def untried() -> list[str]:
            known = [self._answers.get(question), *reversed(self._secrets.get(kind, []))]
            return [secret for secret in dict.fromkeys(known) if secret and secret not in tried][: GUESSES - len(tried)]

        while True:
            for secret in untried():
                tried.append(secret)
                if fits(secret):
                    return self._keep(kind, question, secret)
            with self._waiting_for_user():
                if not untried():  # else another host's question was answered while we waited
                    return self._ask(kind, question, fits)

    @contextmanager
    def _waiting_for_user(self) -> Iterator[None]:
        self._of_thread.waits = self.waits + self.possible
        with self._lock:
            yield

    def _keep(self, kind: str, question: str, secret: str) -> str:
        self.offer(kind, secret)
        self._answers[question] = secret
        return secret

    def _ask(self, kind: str, question: str, fits: Callable[[str], bool]) -> str | None:
        for _ in range(TRIES if self.possible and question not in self._declined else 0):
            # Ctrl-C ends the process while this thread still has the echo off.
            atexit.register(termios.tcsetattr, 0, termios.TCSANOW, termios.tcgetattr(0))
            if not (secret := getpass.getpass(f"{question}: ")):
                break
            try:
                if fits(secret):
                    return self._keep(kind, question, secret)
            except Exception:  # the connection timed out meanwhile, so keep the answer for the next connection
                self._keep(kind, question, secret)
                raise
            print("That was not accepted.", file=sys.stderr)
        self._declined.add(question)
        return None

"""Ends this process, and any that it has started, when its parent dies, on Linux and macOS alike.

The parent holds the only writing end of our standard input, so even kill -9 closes it.
"""

import os
import signal
import threading


def die_with_parent() -> None:
    parent_pipe = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def watch() -> None:
        os.read(parent_pipe, 1)
        end_with_children()

    threading.Thread(target=watch, daemon=True).start()


def end_with_children() -> None:
    """Kill this process and its group, which holds whatever the user's code has forked."""
    if os.getsid(0) == os.getpid():  # else the group is not ours alone
        os.killpg(os.getpid(), signal.SIGKILL)
    os._exit(1)

"""Ends this process when its parent dies, on Linux and macOS alike.

The parent holds the only writing end of our standard input, so even kill -9 closes it.
"""

import os
import threading


def die_with_parent() -> None:
    lifeline = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def watch() -> None:
        os.read(lifeline, 1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()

"""Starts the trainer: `python __main__.py SOCKET_FD GPU_OPTIONS_JSON [FRAMEWORK]`.

This file is run by path, so that a vendor's Python finds `meadow` without seeing the packages installed beside it.
With MEADOW_TRAINER_DEBUG=1, the trainer logs each time that it loads examples or traces a step.
"""

import gc
import json
import logging
import os
import sys
import types
from pathlib import Path


def main() -> None:
    here = Path(__file__).resolve().parent
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != here]
    package = types.ModuleType("meadow")
    package.__path__ = [str(here.parent)]
    sys.modules.setdefault("meadow", package)  # a fork server has imported it already

    from meadow import aliases
    from meadow.trainer.parent_watch import die_with_parent, end_with_children

    aliases.install()  # for the user's code, since meadow/__init__.py has not run
    die_with_parent()  # before the framework, whose import takes a minute on a small board

    gc.disable()  # importing makes a million objects that stay, which the collector would search again and again
    from meadow.trainer.backend import load_backend
    from meadow.trainer.service import serve

    backend = load_backend(*sys.argv[3:])
    getattr(gc, "freeze", gc.enable)()  # Python 3.6 has no gc.freeze
    gc.enable()
    if os.environ.get("MEADOW_TRAINER_DEBUG") == "1":
        _show_debug_log()
    serve(int(sys.argv[1]), json.loads(sys.argv[2]), backend=backend)
    end_with_children()  # the parent has closed the socket


def _show_debug_log() -> None:
    handler, log = logging.StreamHandler(), logging.getLogger("meadow.trainer")
    handler.setFormatter(logging.Formatter("trainer %(process)d: %(message)s"))
    log.addHandler(handler)
    log.setLevel(logging.DEBUG)
    log.propagate = False  # or a handler that the user's code adds would repeat each line


if __name__ == "__main__":
    main()

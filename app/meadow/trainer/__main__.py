"""Starts the trainer: `python __main__.py SOCKET_FD GPU_OPTIONS_JSON`.

It is run by path, so that a vendor's Python finds `meadow` without seeing the packages installed beside it.
"""

import gc
import json
import sys
import types
from pathlib import Path


def main() -> None:
    here = Path(__file__).resolve().parent
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != here]
    package = types.ModuleType("meadow")
    package.__path__ = [str(here.parent)]
    sys.modules["meadow"] = package

    from meadow import aliases
    from meadow.trainer.parent_watch import die_with_parent, end_with_children

    aliases.install()  # for the user's code, since meadow/__init__.py has not run
    die_with_parent()  # before TensorFlow, whose import takes a minute on a small board

    gc.disable()  # importing makes a million objects that stay, which the collector would search again and again
    from meadow.trainer.service import serve

    getattr(gc, "freeze", gc.enable)()  # Python 3.6 cannot
    gc.enable()
    serve(int(sys.argv[1]), json.loads(sys.argv[2]))
    end_with_children()  # the owner has gone


if __name__ == "__main__":
    main()

"""Runs a program's entry point so that it dies with its parent: `python -m meadow.tether MODULE:FUNCTION ARGS`."""

import pkgutil
import sys

from meadow.offline import stay_offline
from meadow.trainer.lifeline import die_with_parent

if __name__ == "__main__":
    die_with_parent()
    stay_offline()
    del sys.argv[0]
    sys.exit(pkgutil.resolve_name(sys.argv[0])())

"""Runs an entry point so that it dies with its parent. The arguments are `MODULE:FUNCTION` and then its own."""

import pkgutil
import sys

from meadow.errors import checked_flower_imports
from meadow.process.offline import stay_offline
from meadow.trainer.parent_watch import die_with_parent

if __name__ == "__main__":
    die_with_parent()
    stay_offline()
    del sys.argv[0]
    with checked_flower_imports():
        sys.exit(pkgutil.resolve_name(sys.argv[0])())

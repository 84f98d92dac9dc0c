"""Runs an entry point in a process that dies with its parent. It takes `MODULE:FUNCTION ARGUMENT...`."""

import pkgutil
import sys

from meadow.errors import checked_flower_imports
from meadow.process.imports import without_collecting
from meadow.process.offline import stay_offline
from meadow.trainer.parent_watch import die_with_parent

if __name__ == "__main__":
    die_with_parent()
    stay_offline()
    del sys.argv[0]
    with checked_flower_imports():
        with without_collecting():
            entry_point = pkgutil.resolve_name(sys.argv[0])
        sys.exit(entry_point())

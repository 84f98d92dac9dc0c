"""Imports a strategy that the user wrote."""

import importlib.util
import sys
from pathlib import Path
from typing import Any

from meadow.errors import InputError
from meadow.strategies import FedAvg

OWN_HINT = "docs/strategies.md shows how to write one."


def import_strategy(folder: Path, file: str, name: str) -> type[FedAvg]:
    sys.path.insert(0, str(folder))
    sys.dont_write_bytecode = True  # the folder is a run's inputs
    spec: Any = importlib.util.spec_from_file_location(f"meadow_user_{Path(file).stem}", folder / Path(file).name)
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    kind = getattr(module, name, None)
    if not (isinstance(kind, type) and issubclass(kind, FedAvg)):
        raise InputError(f"training.strategy: {name} is not a subclass of meadow.strategies.FedAvg", OWN_HINT)
    return kind

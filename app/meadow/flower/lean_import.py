"""Flower's simulation imports TensorFlow into every Ray process, where only our trainers need it."""

import importlib
import sys


def import_simulation() -> None:
    """Call it before anything else imports `flwr.simulation`."""
    sys.modules["tensorflow"] = None  # type: ignore[assignment]
    try:
        importlib.import_module("flwr.simulation.ray_transport.utils")
    finally:
        del sys.modules["tensorflow"]

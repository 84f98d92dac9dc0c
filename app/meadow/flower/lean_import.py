"""Flower's simulation imports TensorFlow into every Ray process, where only our trainers need it."""

import sys

from meadow.flower.internals import require


def import_simulation() -> None:
    """Call it before anything else imports `flwr.simulation`."""
    sys.modules["tensorflow"] = None  # type: ignore[assignment]
    try:
        require("flwr.simulation.ray_transport.utils", "TF")  # the module that tries the import, and its result
    finally:
        del sys.modules["tensorflow"]

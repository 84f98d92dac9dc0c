"""Keeps Flower's simulation from importing TensorFlow into every Ray process. Only our trainers need TensorFlow."""

import sys

from meadow.flower.internals import require


def import_simulation() -> None:
    """Import `flwr.simulation` with TensorFlow hidden. Call this before anything else imports that package."""
    sys.modules["tensorflow"] = None  # type: ignore[assignment]
    try:
        require("flwr.simulation.ray_transport.utils", "TF")  # TF is this module's name for TensorFlow
    finally:
        del sys.modules["tensorflow"]

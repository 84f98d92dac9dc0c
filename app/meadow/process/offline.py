"""Keeps Flower from calling out. Call `stay_offline` before importing `flwr`, which reads the switches once."""

import os

SWITCHES = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
}


def stay_offline() -> None:
    """Set the switches in this process's environment, which its children inherit."""
    os.environ.update(SWITCHES)
    # With a proxy configured, requests to our own SuperLink would be sent to it.
    direct = os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")
    if direct != "*" and "127.0.0.1" not in direct.split(","):
        os.environ["no_proxy"] = f"{direct},127.0.0.1".lstrip(",")

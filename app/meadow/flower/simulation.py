"""Flower's Simulation Runtime, on a Ray that keeps to this machine or on the user's own cluster."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock
from urllib.parse import urlsplit

from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from flwr.supercore.telemetry import EventType

from meadow.errors import InputError
from meadow.flower.internals import require
from meadow.flower.lean_import import import_simulation

OBJECT_STORE_BYTES = 1 << 29  # Ray would reserve a third of the memory
DIAL_LIMIT = 10.0
WORKER_SET_UP = {"worker_process_setup_hook": "meadow.flower.lean_import.import_simulation"}


@contextmanager
def ray_started(address: str | None, workers: int, scratch: Path) -> Iterator[float]:
    """Start Ray, or attach to the cluster at `address`. Yield the CPUs per worker that give about `workers` workers."""
    os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO="0")
    if address is None:
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # on Linux too, this keeps Ray on loopback
    import ray

    if address is None:
        require("ray._private.ray_constants", "ENABLE_RAY_CLUSTER")  # set by the variable above
        require("ray._private.node", "Node")
        require(ray._private.node.Node, "start_api_server")
        # Even with no dashboard and no statistics, Ray's API server asks cloud metadata addresses where it is.
        with mock.patch("ray._private.node.Node.start_api_server"):
            ray.init(
                "local",
                num_cpus=workers,
                object_store_memory=OBJECT_STORE_BYTES,
                _temp_dir=str(scratch),
                runtime_env=WORKER_SET_UP,
            )
    else:
        _attach(ray, address)
    cpus = [node["Resources"].get("CPU", 0) for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call]
    try:
        if not any(cpus):
            raise InputError(f"the Ray cluster at {address} has no CPUs", "Start a worker node with some.")
        yield max(1, min(sum(cpus) // workers, max(cpus)))
    finally:
        ray.shutdown()


def simulate(server_app: ServerApp, client_app: ClientApp, workers: int, cpus_each: float) -> None:
    import_simulation()
    require("flwr.simulation.run_simulation", "_run_simulation")
    from flwr.simulation.run_simulation import _run_simulation

    _run_simulation(
        workers,
        EventType.PYTHON_API_RUN_SIMULATION_LEAVE,
        client_app,
        server_app,
        backend_config={"client_resources": {"num_cpus": cpus_each, "num_gpus": 0}},
    )


def _attach(ray: Any, address: str) -> None:
    try:
        if address != "auto":  # Ray itself would keep trying for many minutes
            head = urlsplit(address if "//" in address else f"//{address}")
            if not (head.hostname and head.port):
                raise ValueError("it is not HOST:PORT")
            socket.create_connection((head.hostname, head.port), DIAL_LIMIT).close()
        ray.init(address, runtime_env=WORKER_SET_UP)
    except (OSError, ValueError, RuntimeError) as error:
        hint = "Give the HOST:PORT that `ray start --head` printed. The cluster needs the same Meadow and Python."
        raise InputError(f"the Ray cluster at {address} cannot be used: {error}", hint) from None

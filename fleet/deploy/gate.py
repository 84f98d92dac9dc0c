"""The gate: the health checks that a started container must pass before the rollout goes on."""

import time
from collections.abc import Callable
from typing import Any, TypeVar

from fleet.config.address import endpoint
from fleet.config.sections import Fleet
from fleet.exec_rpc import probe
from fleet.hosts.engine import Refusal
from fleet.hosts.host import Host
from fleet.hosts.names import STATE
from meadow.errors import MeadowError
from meadow.frameworks import PYTORCH, TENSORFLOW, as_argument

SERVER_UP = "/tmp/meadow-online.json"
DEVICE_ONLINE = "/tmp/meadow-online"
DIAL_AFTER = 20
LOAD_RUNTIME = {TENSORFLOW: "load_litert", PYTORCH: "load_onnxruntime"}

Value = TypeVar("Value")


class Gate:
    """Waits for a container to pass each check. Raises MeadowError if the container ends or time runs out."""

    def __init__(self, host: Host, container: str, fleet: Fleet) -> None:
        self._host, self._container, self._fleet = host, container, fleet

    def server_is_up(self) -> None:
        self._until("the server did not start", lambda: self._exists(SERVER_UP), self._fleet.deploy.gate)

    def public_key(self) -> bytes:
        def read() -> bytes | None:
            return self._host.docker.read_files(self._container, f"{STATE}/key.pub").get("key.pub")

        return self._until("the node made no key", read, self._fleet.deploy.gate)

    def node_is_online(self) -> None:
        dial_at = time.monotonic() + min(DIAL_AFTER, self._fleet.deploy.gate / 2)

        def is_online() -> bool:
            nonlocal dial_at
            if time.monotonic() > dial_at:  # if the server is unreachable, fail now and with the reason
                dial_server(self._host, self._container, self._fleet)
                dial_at = time.monotonic() + DIAL_AFTER
            return self._exists(DEVICE_ONLINE)

        self._until("the node did not come online", is_online, self._fleet.deploy.gate)

    def _exists(self, file: str) -> bool:
        try:
            return list(self._host.docker.execute(self._container, ["ls", file], 60)) == [file]
        except Refusal:  # the container has stopped, which the next poll reports
            return False

    def _until(self, problem: str, look: Callable[[], Value | None], limit: float) -> Value:
        ends = time.monotonic() + limit
        while True:
            container = self._host.docker.inspect_container(self._container)
            if container["RestartCount"] or container["State"]["Status"] != "running":
                raise MeadowError(f"{problem}: its container ended", "Its log says why.", "gate")
            if found := look():
                return found
            if time.monotonic() > ends:
                raise MeadowError(f"{problem} in {limit:g} s", "See its log. deploy.gate sets the limit.", "gate")
            time.sleep(0.3)


def dial_server(host: Host, container: str, fleet: Fleet) -> None:
    """Raise MeadowError if the device's container cannot connect to the server."""
    address = endpoint(fleet.server.address or "")
    probe(host, container).ask("dial", host=address.host, port=address.port, ca=f"{STATE}/ca.crt")


def train_convolution(host: Host, container: str, fleet: Fleet) -> dict[str, Any]:
    """Train a small convolution in the container, or only load the runtime on a device without a framework."""
    if not fleet.devices[host.name].has_framework:
        return dict(probe(host, container).ask(LOAD_RUNTIME[fleet.framework]))
    gpu = fleet.training_of(host.name).gpu_options
    return dict(probe(host, container).ask("convolve", gpu=gpu, **as_argument(fleet.framework)))

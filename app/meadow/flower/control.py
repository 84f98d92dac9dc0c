"""The launcher's side of the SuperLink's Control API, which is open only on loopback."""

import hashlib
import ssl
from contextlib import suppress
from pathlib import Path

import httpx
from cryptography.hazmat.primitives.asymmetric import ec
from flwr.cli.build import build_fab_from_files
from flwr.proto.control_pb2 import (
    ListNodesRequest,
    RegisterNodeRequest,
    StartRunRequest,
    StopRunRequest,
    UnregisterNodeRequest,
)
from flwr.proto.fab_pb2 import Fab
from flwr.proto.runtime_pb2 import AcquireTaskRequest
from flwr.supercore.constant import TaskType
from flwr.supercore.control.control_http_client import ControlHttpClient
from flwr.supercore.primitives.asymmetric import public_key_to_bytes
from flwr.supercore.runtime import RuntimeHttpClient

# Flower's app bundle only names the installed package: bundled code would go stale in a node that stays warm.
BUNDLE = b"""\
[project]
name = "meadow"
version = "1.0.0"
description = "Runs the installed Meadow"
license = "Apache-2.0"

[tool.flwr.app]
publisher = "meadow"

[tool.flwr.app.components]
serverapp = "meadow.server.app:app"
clientapp = "meadow.client.app:app"
"""


class Control:
    def __init__(self, address: str, ca: Path) -> None:
        trust = ssl.create_default_context(cafile=ca)
        self._control = ControlHttpClient(f"https://{address}", verify=trust)
        self._runtime = RuntimeHttpClient(f"https://{address}", verify=trust)
        self.run_id = 0  # Flower's id for the latest run

    def is_up(self) -> bool:
        try:
            self._control.ListNodes(ListNodesRequest())
        except httpx.TransportError:
            return False
        return True

    def online(self) -> list[str]:
        return sorted(
            node.name for node in self._control.ListNodes(ListNodesRequest()).nodes_info if node.status == "online"
        )

    def register(self, name: str, key: ec.EllipticCurvePublicKey) -> int | None:
        """Register a device's key and return its node id, or None if the key is refused, for example as a duplicate."""
        try:
            response = self._control.RegisterNode(RegisterNodeRequest(public_key=public_key_to_bytes(key), name=name))
        except httpx.HTTPStatusError:
            return None
        return response.node_id

    def unregister(self, node_id: int) -> None:
        self._control.UnregisterNode(UnregisterNodeRequest(node_id=node_id))

    def start_run(self) -> str:
        """Start a Flower run, and return the token that its ServerApp needs."""
        content, _ = build_fab_from_files({"pyproject.toml": BUNDLE})
        fab = Fab(hash_str=hashlib.sha256(content).hexdigest(), content=content)
        self.run_id = self._control.StartRun(StartRunRequest(fab=fab)).run_id
        return self._runtime.AcquireTask(AcquireTaskRequest(supported_task_types=[TaskType.SERVER_APP])).token

    def stop_run(self) -> None:
        with suppress(httpx.HTTPStatusError):  # the run has finished already
            self._control.StopRun(StopRunRequest(run_id=self.run_id))

    def close(self) -> None:
        self._control.close()
        self._runtime.close()

"""Serves the SuperLink's app: on its port, and for nginx on a Unix socket, which saves a second layer of TLS."""

import asyncio
import gc
import os
import socket
from contextlib import chdir
from functools import partial
from pathlib import Path
from typing import Any

import uvicorn
from fastapi import FastAPI

from meadow.flower.entry_points import SOCKET_VARIABLE
from meadow.flower.field_encoding import KEEP_ALIVE, OPEN_FILES


class Server(uvicorn.Server):
    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        listener = _listen(Path(path)) if (path := os.environ.get(SOCKET_VARIABLE)) else None
        await super().startup(sockets)
        if listener and self.started:
            kind: Any = self.config.http_protocol_class
            protocol = partial(kind, config=self.config, server_state=self.server_state, app_state=self.lifespan.state)
            loop = asyncio.get_running_loop()
            self.servers.append(await loop.create_unix_server(protocol, sock=listener, backlog=OPEN_FILES))
        gc.freeze()  # or each full collection would go through all that was imported


def serve(app: FastAPI, **options: Any) -> None:
    """Do as `uvicorn.run` does. Idle connections stay open for longer than clients keep them."""
    own: dict[str, Any] = {"timeout_keep_alive": KEEP_ALIVE + 15, "proxy_headers": False, "access_log": False}
    Server(uvicorn.Config(app, **(options | own))).run()


def _listen(path: Path) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    path.unlink(missing_ok=True)
    with chdir(path.parent):  # a socket's path can have only about 100 bytes
        listener.bind(path.name)
    listener.listen(OPEN_FILES)
    return listener

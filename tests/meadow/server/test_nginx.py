"""A whole fleet behind one address, against the real nginx and SuperLink."""

import resource
import shutil
import socket
import ssl
from contextlib import ExitStack, closing

import pytest
from flwr.proto.fleet_pb2 import PullMessagesRequest
from flwr.proto.node_pb2 import Node

from meadow.flower.field_encoding import EMPTY_HANDED, waiting
from meadow.flower.node_api import NodeApi
from meadow.keys import device_key, public_line
from meadow.process.children import free_port
from meadow.server.launcher import Launcher, PublicEndpoint
from meadow.server.roster import Roster
from tests.support import wait_for

pytestmark = [pytest.mark.processes, pytest.mark.slow, pytest.mark.skipif(not shutil.which("nginx"), reason="no nginx")]

DEVICES = 1000
CONTAINERS_LIMIT = 1024  # the soft limit on open files under recent versions of Docker


def test_a_thousand_devices_at_one_address_each_have_two_calls_open(tmp_path):
    scratch, roster, port = tmp_path / ("long-" * 30), Roster(tmp_path / "roster"), free_port()
    scratch.mkdir()
    roster.folder.mkdir()
    keys = [device_key(tmp_path / str(number)) for number in range(DEVICES)]
    for number, key in enumerate(keys):
        roster.path(str(number)).write_bytes(public_line(key))
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with ExitStack() as stack:
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, (soft, hard))
        resource.setrlimit(resource.RLIMIT_NOFILE, (CONTAINERS_LIMIT, hard))
        launcher = stack.enter_context(closing(Launcher(tmp_path, scratch, roster, PublicEndpoint(port, []), tmp_path)))
        launcher.start()
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
        wait_for((scratch / "nginx/nginx.pid").exists)
        trust, ca = ssl.create_default_context(cafile=launcher.certificates.ca), launcher.certificates.ca
        polls = []
        for key in keys:
            (api := NodeApi(f"127.0.0.1:{port}", ca, key)).join(10)
            polls.append(poll_of(api))
        connections = [
            stack.enter_context(
                trust.wrap_socket(socket.create_connection(("127.0.0.1", port), 120), server_hostname="127.0.0.1")
            )
            for _ in range(2 * DEVICES)
        ]
        for connection, poll in zip(connections, 2 * polls, strict=True):
            connection.sendall(poll[:-1])
        for connection, poll in zip(connections, 2 * polls, strict=True):
            connection.sendall(poll[-1:])
        assert {connection.recv(12) for connection in connections} == {b"HTTP/1.1 200"}
        assert len(launcher.online()) == DEVICES


def poll_of(api):
    body = PullMessagesRequest(node=Node(node_id=api.node_id), message_ids=[EMPTY_HANDED, waiting(10)])
    headers = api._signer._headers() | {"host": "server", "content-length": body.ByteSize()}
    lines = ["POST /v1/fleet/pull-messages HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items()), "", ""]
    return "\r\n".join(lines).encode() + body.SerializeToString()

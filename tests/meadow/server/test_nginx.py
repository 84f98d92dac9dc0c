"""A whole fleet behind one address, against the real nginx and SuperLink."""

import resource
import shutil
import socket
import ssl
from contextlib import ExitStack, closing

import psutil
import pytest
from flwr.proto.fleet_pb2 import PullMessagesRequest
from flwr.proto.node_pb2 import Node

from meadow.flower.field_encoding import EMPTY_HANDED, OPEN_FILES
from meadow.flower.node_api import NodeApi
from meadow.keys import Certificates, device_key, public_line
from meadow.process.children import free_port
from meadow.server.launcher import Launcher, PublicEndpoint
from meadow.server.nginx import start_nginx
from meadow.server.roster import Roster
from tests.support import wait_for

pytestmark = [pytest.mark.processes, pytest.mark.slow, pytest.mark.skipif(not shutil.which("nginx"), reason="no nginx")]

KEYS, CALLS_EACH = 20, 100  # two calls for each of 1,000 devices. The limit is by address, so few keys will do
CONTAINERS_LIMIT = 1024  # a usual soft limit on open files


def test_two_thousand_calls_from_one_address_can_be_open_at_once(tmp_path):
    scratch, roster, port = tmp_path / ("long-" * 30), Roster(tmp_path / "roster"), free_port()
    scratch.mkdir()
    roster.folder.mkdir()
    keys = [device_key(tmp_path / str(number)) for number in range(KEYS)]
    for number, key in enumerate(keys):
        roster.path(str(number)).write_bytes(public_line(key))
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with ExitStack() as stack:
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, (soft, hard))
        resource.setrlimit(resource.RLIMIT_NOFILE, (CONTAINERS_LIMIT, hard))
        launcher = stack.enter_context(closing(Launcher(tmp_path, scratch, roster, PublicEndpoint(port, []), tmp_path)))
        launcher.start()
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
        assert psutil.Process(launcher._services["SuperLink"].pid).rlimit(resource.RLIMIT_NOFILE)[0] == OPEN_FILES
        wait_for((scratch / "nginx/nginx.pid").exists)
        trust = ssl.create_default_context(cafile=launcher.certificates.ca)
        unsent = {}
        for key in keys:
            (api := NodeApi(f"127.0.0.1:{port}", launcher.certificates.ca, key)).join(600)
            head, body = poll_of(api)
            for _ in range(CALLS_EACH):
                plain = socket.create_connection(("127.0.0.1", port), 120)
                connection = stack.enter_context(trust.wrap_socket(plain, server_hostname="127.0.0.1"))
                connection.sendall(head)
                unsent[connection] = bytearray(body)
            for connection, rest in unsent.items():  # or nginx would give up on it, on a slow machine
                connection.sendall(bytes([rest.pop(0)]))
        for connection, rest in unsent.items():
            connection.sendall(rest)
        assert {connection.recv(12) for connection in unsent} == {b"HTTP/1.1 200"}


def poll_of(api):
    body = PullMessagesRequest(node=Node(node_id=api.node_id), message_ids=[EMPTY_HANDED, "padding"])
    headers = api._signer._headers() | {"host": "server", "content-length": body.ByteSize()}
    lines = ["POST /v1/fleet/pull-messages HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items()), "", ""]
    return "\r\n".join(lines).encode(), body.SerializeToString()


@pytest.mark.parametrize("size, held", [(499_999, 80), (500_000, 64), (5_000_000, 64)])
def test_only_large_uploads_take_turns(tmp_path, size, held):
    (certificates := Certificates(tmp_path / "tls")).issue([])
    trust, port = ssl.create_default_context(cafile=certificates.ca), free_port()
    head = f"POST /v1/fleet/push-object HTTP/1.1\r\nhost: s\r\ncontent-length: {size}\r\nexpect: 100-continue\r\n\r\n"
    with ExitStack() as stack:
        stack.callback(start_nginx(tmp_path, port, "unix:absent", certificates, tmp_path / "log").kill)
        wait_for((tmp_path / "nginx.pid").exists)
        statuses = []
        for _ in range(80):
            plain = socket.create_connection(("127.0.0.1", port), 120)
            connection = stack.enter_context(trust.wrap_socket(plain, server_hostname="127.0.0.1"))
            connection.sendall(head.encode())
            statuses.append(connection.recv(12)[-3:])
        assert statuses == [b"100"] * held + [b"429"] * (80 - held)

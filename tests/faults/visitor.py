"""Runs on a test device, and prints what the test's own server answers: `python - CHECK ARGUMENT...`."""

import json
import socket
import ssl
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from meadow.flower.field_encoding import KEY_HEADER
from meadow.flower.node_api import NodeApi, NotJoined, Unreachable
from meadow.keys import Certificates, device_key

CA = Path("/state/ca.crt")
TRUST = ssl.create_default_context(cafile=CA)


def connect():
    return TRUST.wrap_socket(socket.create_connection(("server", 8443), 60), server_hostname="server")


def post(connection, path, length=0, key="none"):
    headers = f"Host: server\r\nContent-Type: application/protobuf\r\nContent-Length: {length}\r\n{KEY_HEADER}: {key}"
    connection.sendall(f"POST {path} HTTP/1.1\r\n{headers}\r\n\r\n".encode())
    return connection


def status(connection):
    with connection:
        return int(connection.recv(12).split()[1])


def ports():
    address, found = socket.gethostbyname("server"), []
    for port in range(1, 65536):
        with socket.socket() as probe:
            probe.settimeout(5)
            found += [port] * (probe.connect_ex((address, port)) == 0)
    return found


def paths(*spellings):
    return {path: status(post(connect(), path)) for path in spellings}


def sizes():
    limits = {"push-object": 6 << 20, "push-messages": 512 << 10}
    return [status(post(connect(), f"/v1/fleet/{call}", most + 1)) for call, most in limits.items()]


def burst():
    connections = [connect() for _ in range(500)]
    for connection in connections:
        post(connection, "/v1/fleet/pull-messages", key="eager")
    return Counter(map(status, connections))


def hold_uploads():
    """Begin more uploads than there are slots, with no key, and keep them open until /state/holding-uploads goes."""
    connections = [post(connect(), "/v1/fleet/push-object", 1 << 20, key=f"none-{number}") for number in range(520)]
    time.sleep(2)  # for the last refusals to arrive
    held = [connection for connection in connections if not _is_answered(connection)]
    (marker := Path("/state/holding-uploads")).touch()
    for _ in range(900):
        if not marker.exists():
            break
        for connection in held:
            connection.sendall(b"0")
        time.sleep(1)
    return sum(not _is_answered(connection) for connection in held)


def _is_answered(connection):
    connection.setblocking(False)
    try:
        connection.recv(1)
    except ssl.SSLWantReadError:
        return False
    return True


def joins():
    outcomes = []
    with tempfile.TemporaryDirectory() as folder:
        (other := Certificates(Path(folder))).issue(["server"])
        for ca, key in ((CA, Path(folder, "key")), (other.ca, Path("/state/key"))):
            try:
                NodeApi("server:8443", ca, device_key(key)).join(10)
            except (NotJoined, Unreachable) as refusal:
                outcomes.append(repr(refusal))
    return outcomes


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))

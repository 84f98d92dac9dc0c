import socket
import ssl
import threading
from contextlib import suppress

import pytest

from meadow.client.probe import dial
from meadow.errors import MeadowError
from meadow.keys import Certificates


def issued(folder):
    (certificates := Certificates(folder)).issue([])
    return certificates


def code_of(*arguments):
    with pytest.raises(MeadowError) as error:
        dial(*arguments)
    return error.value.code


def test_the_ways_to_fail_are_told_apart(tmp_path, monkeypatch):
    ours, theirs = issued(tmp_path / "ours"), issued(tmp_path / "theirs")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(ours.server, ours.server_key)

    def greet_twice():
        for _ in range(2):
            with suppress(OSError), listener.accept()[0] as connection:
                tls.wrap_socket(connection, server_side=True).close()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=greet_twice, daemon=True).start()
        address = listener.getsockname()
        dial(*address, ours.ca, 60)
        assert code_of(*address, theirs.ca, 60) == "tls"
        assert code_of(*address, ours.ca, 0.1) == "timeout"
    assert code_of(*address, ours.ca) == "refused"

    def unknown(*_):
        raise socket.gaierror

    monkeypatch.setattr(socket, "getaddrinfo", unknown)  # a real look-up would leave this machine
    assert code_of("box", 8443, ours.ca) == "dns"

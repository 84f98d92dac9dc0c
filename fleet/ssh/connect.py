"""Opens SSH connections, through jump hosts where the config names them."""

import logging
import socket
import subprocess
import threading
from contextlib import suppress
from typing import Any

import paramiko

from fleet.errors import Offline
from fleet.ssh import host_keys
from fleet.ssh.login import log_in
from fleet.ssh.prompts import Prompts
from fleet.ssh.resolve import Target
from meadow.errors import MeadowError

KEEPALIVE = 10
DEAD_AFTER = 60
LINK_LOST = (OSError, EOFError, paramiko.SSHException)
LOGIN_TRIES = 4  # a host key, a passphrase and a password can each outlast a connection

logging.getLogger("paramiko").addHandler(logging.NullHandler())  # otherwise its threads print tracebacks


class Connector:
    def __init__(self, prompts: Prompts) -> None:
        self._prompts = prompts
        self._jumps: dict[Target, paramiko.Transport] = {}
        self._jump_lock = threading.RLock()

    def connect(self, target: Target, is_jump: bool = False) -> paramiko.Transport:
        """Connect and log in.

        Raise Offline if the host is unreachable, and MeadowError if its key or the login fails.
        """
        try:
            transport = self._log_in(target, is_jump, LOGIN_TRIES)
        except socket.gaierror:
            raise Offline(f"the name {target.host} is not known") from None
        except paramiko.ssh_exception.IncompatiblePeer as error:
            raise MeadowError(f"{target}: {error}", "Upgrade its SSH server.", "login") from None
        except LINK_LOST as error:
            raise Offline(f"{target} is not reached: {getattr(error, 'strerror', None) or error}") from None
        transport.set_keepalive(KEEPALIVE)
        return transport

    def close(self) -> None:
        for transport in self._jumps.values():
            transport.close()

    def _log_in(self, target: Target, is_jump: bool, tries: int) -> paramiko.Transport:
        """Log in, and reconnect if sshd hung up while we waited for the user. It allows two minutes for a login."""
        known, transport = host_keys.known_keys(target), paramiko.Transport(self._reach(target))
        waits = self._prompts.waits
        try:
            host_keys.prefer_known_kinds(transport, known)
            transport.start_client(timeout=3 * target.connect_limit)
            host_keys.verify(target, transport.get_remote_server_key(), known, self._prompts)
            log_in(transport, target, self._prompts, is_jump)
        except BaseException as error:
            timed_out = isinstance(error, LINK_LOST) and self._prompts.waits > waits and not transport.is_active()
            transport.close()
            if not timed_out or tries == 1:
                raise
            return self._log_in(target, is_jump, tries - 1)
        return transport

    def _reach(self, target: Target) -> Any:
        if target.jump:
            with self._jump_lock:
                if target.jump not in self._jumps or not self._jumps[target.jump].is_active():
                    self._jumps[target.jump] = self.connect(target.jump, is_jump=True)
            ends = (target.host, target.port), ("127.0.0.1", 0)
            return self._jumps[target.jump].open_channel("direct-tcpip", *ends, timeout=target.connect_limit)
        if target.proxy_command:
            ours, theirs = socket.socketpair()  # paramiko's ProxyCommand has no shell, and never notices an exit
            with theirs:
                proxy = subprocess.Popen(
                    ["sh", "-c", target.proxy_command], stdin=theirs.fileno(), stdout=theirs.fileno()
                )
            threading.Thread(target=proxy.wait, daemon=True).start()
            return ours
        connection = _dial(target)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if hasattr(socket, "TCP_USER_TIMEOUT"):  # Linux: a keepalive that nobody acknowledges ends the connection
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, DEAD_AFTER * 1000)
        return connection


def _dial(target: Target) -> socket.socket:
    """Open a socket, trying IPv4 first.

    `fleet add` takes our end as the server's address, and an IPv6 address is often temporary.
    """
    found = socket.getaddrinfo(target.host, target.port, type=socket.SOCK_STREAM)
    *others, last = (
        socket.getnameinfo(address, socket.NI_NUMERICHOST)[0]  # keeps the interface of a link-local address
        for *_, address in sorted(found, key=lambda entry: entry[0] != socket.AF_INET)
    )
    for address in others:
        with suppress(OSError):
            return socket.create_connection((address, target.port), target.connect_limit)
    return socket.create_connection((last, target.port), target.connect_limit)

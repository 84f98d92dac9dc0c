"""The server's address, as devices connect to it."""

import ipaddress
import re
import socket
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import urlsplit

DEFAULT_PORT = 8443


class Endpoint(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def endpoint(address: str) -> Endpoint:
    """Parse HOST or HOST:PORT. Raise ValueError, whose text says what an address should look like."""
    with suppress(ValueError):
        return Endpoint(str(ipaddress.ip_address(address)), DEFAULT_PORT)
    with suppress(ValueError):
        parts = urlsplit(f"//{address}")
        if re.fullmatch(r"[\w.:\[\]-]+", address, re.ASCII) and parts.hostname and parts.port != 0:
            return Endpoint(parts.hostname.rstrip("."), parts.port or DEFAULT_PORT)
    raise ValueError(
        "should be a name or an IP address, with or without a port, such as gpu-box.local or 10.0.0.2:9443"
    )


def means_the_caller(host: str) -> bool:
    """Whether the host is a loopback or unspecified address, at which a device would reach itself."""
    if re.fullmatch(r"(.*\.)?localhost(\.localdomain)?|ip6-(localhost|loopback)", host):
        return True
    with suppress(OSError):
        host = socket.inet_ntoa(socket.inet_aton(host))  # 0 and 127.1 are addresses too
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return False
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_unspecified

"""`loopback_only.py REPORT COMMAND...` runs a command in a network namespace that has nothing but loopback.

REPORT gets the number of times that anything in it tried to reach another address.
"""

import fcntl
import re
import signal
import socket
import struct
import subprocess
import sys
from pathlib import Path

SET_FLAGS, UP_AND_RUNNING = 0x8914, 0x41
UNSHARE = ["unshare", "--map-root-user", "--net"]


def isolated(report, *command):
    return [*UNSHARE, sys.executable, __file__, str(report), *map(str, command)]


def attempts():
    names, values = (line.split() for line in Path("/proc/net/snmp").read_text().splitlines()[:2])
    return int(values[names.index("OutNoRoutes")])


if __name__ == "__main__":
    assert set(re.findall(r"(\w+):", Path("/proc/net/dev").read_text())) == {"lo"}
    fcntl.ioctl(socket.socket(), SET_FLAGS, struct.pack("16sH22x", b"lo", UP_AND_RUNNING))
    child = subprocess.Popen(sys.argv[2:])
    signal.signal(signal.SIGINT, lambda number, _: child.send_signal(number))
    status = child.wait()
    Path(sys.argv[1]).write_text(str(attempts()))
    sys.exit(status)

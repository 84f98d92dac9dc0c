"""Imports some modules, and then forks a child for each request on a socket. The other end is forking.py.

The imports happen in a second process. If they fail, or leave it unsafe to fork, that process ends. The first process
then serves the requests by starting each command anew, so that an error shows where it would without a fork server.
"""

import ctypes
import fcntl
import importlib
import json
import os
import runpy
import select
import signal
import socket
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from meadow.process.forking import MODULES_VARIABLE
from meadow.process.imports import without_collecting
from meadow.process.offline import stay_offline
from meadow.trainer.footprint import release_start_up_code
from meadow.trainer.parent_watch import die_with_parent

LONGEST_REQUEST = 1 << 18
MOST_FDS = 16
THREADS_END_IN = 1.0


def main() -> None:
    listener, modules = socket.socket(fileno=int(sys.argv[1])), os.environ.pop(MODULES_VARIABLE).split()
    stay_offline()
    if loader := os.fork():
        die_with_parent()  # this kills the process group, and so the loader too
        os.waitpid(loader, 0)
        print(f"Each process imports {', '.join(modules)} for itself", flush=True)
        command = _serve(listener, watched=[])
        os.execv(command[0], command)
    _preload(modules)
    _run(_serve(listener, watched=[0]))


def _preload(modules: list[str]) -> None:
    """Import the modules, and exit unless it is then safe to fork."""
    open_before = _open_files()
    with without_collecting():
        for module in modules:
            importlib.import_module(module)
    if opened := _open_files() - open_before:  # such as a GPU
        print(f"Forking is unsafe, since the imports opened {', '.join(sorted(opened))}", flush=True)
        os._exit(1)
    if _has_threads_at_a_fork():
        print("Forking is unsafe, since the imports started a thread", flush=True)
        os._exit(1)
    release_start_up_code()


def _open_files() -> set[str]:
    links = (Path(entry.path) for entry in list(os.scandir("/proc/self/fd")))
    return {str(link.readlink()) for link in links if link.is_symlink()}


def _has_threads_at_a_fork() -> bool:
    """Try a fork, since OpenBLAS stops its threads for one, and starts them again when they are needed."""
    if not (trial := os.fork()):
        os._exit(0)
    os.waitpid(trial, 0)
    ends = time.monotonic() + THREADS_END_IN
    while (has_threads := len(list(Path("/proc/self/task").iterdir())) > 1) and time.monotonic() < ends:
        time.sleep(0.01)
    return has_threads


def _serve(listener: socket.socket, watched: list[int]) -> list[str]:
    """Fork for each request, and report each child's end. Only a child returns, with its command.

    The process exits when a `watched` pipe closes.
    """
    children: dict[int, socket.socket] = {}
    woken, wake = socket.socketpair()
    wake.setblocking(False)
    signal.set_wakeup_fd(wake.fileno())
    signal.signal(signal.SIGCHLD, lambda *_: None)
    while True:
        ready, _, _ = select.select([listener.fileno(), woken.fileno(), *watched], [], [])
        if set(watched) & set(ready):
            os._exit(0)
        if woken.fileno() in ready:
            woken.recv(4096)
            _report_ends(children)
        if listener.fileno() in ready:
            connection, _ = listener.accept()
            request, fds, _, _ = socket.recv_fds(connection, LONGEST_REQUEST, MOST_FDS)
            if not request:
                connection.close()
            elif pid := os.fork():
                children[pid] = connection
            else:
                signal.set_wakeup_fd(-1)
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                for each in (listener, woken, wake, *children.values()):
                    each.close()
                return _become_child(json.loads(request), fds, connection.detach())
            for descriptor in fds:
                os.close(descriptor)


def _report_ends(children: dict[int, socket.socket]) -> None:
    while children and (ended := os.waitpid(-1, os.WNOHANG))[0]:
        if connection := children.pop(ended[0], None):
            with connection, suppress(OSError):
                connection.send(json.dumps({"status": os.waitstatus_to_exitcode(ended[1])}).encode())


def _become_child(request: dict[str, Any], fds: list[int], connection: int) -> list[str]:
    """Take the session, files, folder and environment that the command would have if it were started anew."""
    os.setsid()
    places = [0, 1, 2, *request["fds"]]
    moved = [fcntl.fcntl(each, fcntl.F_DUPFD_CLOEXEC, max(places) + 1) for each in (*fds, connection)]
    for descriptor in (*fds, connection):
        os.close(descriptor)
    connection = moved.pop()  # it stays open, so that the parent sees our end even if the fork server is gone
    for descriptor, place in zip(moved, places, strict=True):
        os.dup2(descriptor, place)
        os.close(descriptor)
    try:
        os.write(connection, json.dumps({"pid": os.getpid()}).encode())
    except OSError:  # the parent no longer wants us
        os._exit(1)
    os.chdir(request["folder"])
    os.environ.update(request["environment"])
    return list(request["command"])


def _run(command: list[str]) -> None:
    _show_in_ps(command)
    if numpy_random := sys.modules.get("numpy.random"):  # Python seeds only its own generator anew after a fork
        numpy_random.seed()
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()
    if command[1:3] == ["-P", "-m"]:
        sys.argv = command[3:]
        runpy.run_module(command[3], run_name="__main__", alter_sys=True)
    else:
        sys.argv = command[1:]
        runpy.run_path(command[1], run_name="__main__")


def _show_in_ps(command: list[str]) -> None:
    """Overwrite the arguments that this process was started with. Python has its own copy of them."""
    with suppress(OSError, ValueError):
        start, end = map(int, Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[45:47])
        if 0 < start < end:
            title = b"\0".join(map(os.fsencode, command))[: end - start - 1]
            ctypes.memmove(start, title.ljust(end - start, b"\0"), end - start)


if __name__ == "__main__":
    main()

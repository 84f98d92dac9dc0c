"""Under Compose, the server leaves root for the owner of the checkout, so that the run belongs to the user."""

import os
import signal
import sys
from collections.abc import Iterable
from pathlib import Path

IMAGE_USER = 10001


def become_owner(checkout: Path, runs: Path, volumes: Iterable[Path]) -> None:
    if os.getuid() != 0:
        return
    owner = checkout.stat()
    uid, gid = (owner.st_uid, owner.st_gid) if owner.st_uid else (IMAGE_USER, IMAGE_USER)
    for volume in volumes:
        _give(volume, None, uid, gid)
    if owner.st_uid == 0:
        _lend_runs(runs, owner.st_gid)
    os.setgroups([])
    os.setgid(gid)
    os.setuid(uid)


def _lend_runs(runs: Path, root_group: int) -> None:
    """Rootless Docker and Docker Desktop show a checkout as root's.

    Training then goes on in a child, as the image's user, and this process only waits to hand the runs back.
    """
    runs.mkdir(exist_ok=True)
    _give(runs, 0, IMAGE_USER, IMAGE_USER)
    child = os.fork()
    if child == 0:
        return
    for ending in (signal.SIGTERM, signal.SIGINT):
        signal.signal(ending, lambda number, _: os.kill(child, number))
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    _give(runs, IMAGE_USER, 0, root_group)
    sys.exit(status if status >= 0 else 128 - status)


def _give(folder: Path, former_uid: int | None, uid: int, gid: int) -> None:
    """What `former_uid` owns in the folder, or with None, everything."""
    for path in (folder, *folder.rglob("*")):
        if former_uid in (None, path.lstat().st_uid):
            os.lchown(path, uid, gid)

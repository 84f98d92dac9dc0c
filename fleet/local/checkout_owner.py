"""Under Compose, drops from root to the checkout's owner, so that the run's files belong to the user."""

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
        _chown_tree(volume, None, uid, gid)
    if owner.st_uid == 0:
        _fork_as_image_user(runs, owner.st_gid)
    os.setgroups([])
    os.setgid(gid)
    os.setuid(uid)


def _fork_as_image_user(runs: Path, root_group: int) -> None:
    """Give `runs` to the image's user, and return only in a child process, which trains as that user.

    The parent waits, and then gives `runs` back to root. Rootless Docker and Docker Desktop show a checkout as root's.
    """
    runs.mkdir(exist_ok=True)
    _chown_tree(runs, 0, IMAGE_USER, IMAGE_USER)
    child = os.fork()
    if child == 0:
        return
    for ending in (signal.SIGTERM, signal.SIGINT):
        signal.signal(ending, lambda number, _: os.kill(child, number))
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    _chown_tree(runs, IMAGE_USER, 0, root_group)
    sys.exit(status if status >= 0 else 128 - status)


def _chown_tree(folder: Path, former_uid: int | None, uid: int, gid: int) -> None:
    """Change the owner of what `former_uid` owns in the folder, or of everything if it is None."""
    for path in (folder, *folder.rglob("*")):
        if former_uid in (None, path.lstat().st_uid):
            os.lchown(path, uid, gid)

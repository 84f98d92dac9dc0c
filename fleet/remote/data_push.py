"""`fleet data push`: copies data into each device's `data`. It deletes nothing there."""

import os
import tarfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path, PurePosixPath

from fleet.facts.data_mount import names_a_file
from fleet.facts.survey import Survey, survey
from fleet.hosts.disk import require_space, size_text
from fleet.hosts.host import Host
from fleet.hosts.names import HOST_FILES
from fleet.hosts.outcome import Outcome, outcomes
from fleet.hosts.pool import HostPool
from fleet.hosts.throttle import Throttle
from fleet.hosts.watcher import Watcher
from meadow.errors import InputError, MeadowError

Files = dict[str, Path]  # by path within the device's folder

# Files are unpacked in a separate folder and then moved, so that an interruption leaves no partial file.
UNPACK = r"""cd "$1" && rm -rf .meadow-incoming && mkdir .meadow-incoming && cd .meadow-incoming && tar -xmf - &&
rm .whole && sync && find . -type d \
  -exec sh -c 'mkdir -p "../$0" && find "$0" -maxdepth 1 -type f -print0 | xargs -0r mv -ft "../$0"' {} \; &&
[ -z "$(find . -type f)" ] && sync
status=$?; rm -rf "$1/.meadow-incoming"; exit $status"""
CLASHES = 'cd "$1" 2>/dev/null || exit 0; while IFS= read -r file; do [ ! -e "$file" ] || printf "%s\\n" "$file"; done'


def push_data(crew: HostPool, sources: Mapping[str, Path], replace: bool, watcher: Watcher) -> dict[str, Outcome]:
    files = {source: _files_in(source) for source in set(sources.values())}
    throttle = Throttle(crew.fleet.deploy.bandwidth)

    def push(host: Host) -> Outcome:
        found = survey(host, crew.fleet)
        folder, placed = _destination(found, files[sources[host.name]])
        _make_room(host, found, folder, placed, replace)
        total, done = sum(file.stat().st_size for file in placed.values()), 0

        def count(size: int) -> None:
            nonlocal done
            watcher.advance(host.name, "sending", done := done + size, total)

        stored = host.run(UNPACK, folder, feed=_as_tar(placed, throttle, count))
        stored.or_fail(f"the data could not be stored in {folder}", "Check the folder's owner and its disk.")
        text = f"{len(placed)} file(s), {size_text(total)}, in {folder}"
        if found.current and HOST_FILES + folder not in host.docker.mounts(found.current.name):
            text += ". Run fleet deploy, so that its container sees them"
        return Outcome("changed", text, {"folder": folder, "files": len(placed), "bytes_sent": total})

    return outcomes(crew.each(list(sources), push))


def _files_in(source: Path) -> Files:
    if not source.exists():
        raise InputError(f"{source} does not exist", "Name a file or a folder on this machine, or `sample`.")
    if source.is_file():
        return {source.name: source}

    def fail(error: OSError) -> None:
        raise error

    found = [Path(at, name) for at, _, names in os.walk(source, onerror=fail, followlinks=True) for name in names]
    if not (files := {str(file.relative_to(source)): file for file in sorted(found) if file.name != ".DS_Store"}):
        raise InputError(f"{source} is empty", "Name a folder that holds data.")
    return files


def _destination(found: Survey, files: Files) -> tuple[str, Files]:
    path = PurePosixPath(found.machine.data_path)
    if not names_a_file(found.machine):
        return str(path), files
    if len(files) > 1:
        raise InputError(f"its data is the file {path}, and these are several", "Make its `data` a folder.")
    return str(path.parent), {path.name: next(iter(files.values()))}


def _make_room(host: Host, found: Survey, folder: str, files: Files, replace: bool) -> None:
    names = "".join(f"{name}\n" for name in files).encode()
    if not replace and (clashes := host.run(CLASHES + " | tail -n 1", folder, feed=[names]).output.strip("\n")):
        raise MeadowError(f"it has {folder}/{clashes} already", "Add --replace to write over it.", "exists")
    if host.run('mkdir -p "$1"', folder).status:
        made = host.sudo('install -d -o "$2" -g "$3" "$1"', folder, found.machine.uid, found.machine.gid)
        made.or_fail(f"{folder} could not be made", "Check the device's `data`.")
    require_space(host, folder, sum(file.stat().st_size for file in files.values()), "the data")


def _as_tar(files: Files, throttle: Throttle, count: Callable[[int], None]) -> Iterator[bytes]:
    """Stream the files as a tar archive, since they may not fit in memory. A last entry marks it as complete."""
    for name, path in files.items():
        (member := tarfile.TarInfo(name)).size = path.stat().st_size
        yield member.tobuf()
        with path.open("rb") as file:
            yield from throttle.pieces(file, count)
        yield bytes(-member.size % tarfile.BLOCKSIZE)
    yield tarfile.TarInfo(".whole").tobuf() + bytes(2 * tarfile.BLOCKSIZE)

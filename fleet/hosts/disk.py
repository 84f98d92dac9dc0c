"""Free space on a host."""

from fleet.hosts.host import Host
from meadow.errors import MeadowError

SLOW_DISK = 3600  # seconds allowed for saving, unpacking or checking gigabytes on an SD card


def shares_home_disk(host: Host, path: str) -> bool:
    return shares_disk(host, ".", path)


def shares_disk(host: Host, first: str, second: str) -> bool:
    disks = host.run('cd; stat -c %d "$@"', first, second).output.split()
    return len(disks) == 2 and disks[0] == disks[1]


def free_space(host: Host, path: str) -> int | None:
    """Return the free bytes at the path, or None if the host cannot see that disk, as with Docker Desktop."""
    found = host.run("cd; df -Pk \"$1\" | awk 'NR == 2 {print $(NF-2)}'", path).output.strip()
    return int(found) * 1024 if found.isdigit() else None


def require_space(host: Host, path: str, needed: int, purpose: str) -> None:
    if (free := free_space(host, path)) is not None and free < needed:
        raise too_little_space(host.name, path, needed, free, purpose)


def too_little_space(host: str, path: str, needed: float, free: int, purpose: str) -> MeadowError:
    place = "its home folder" if path == "." else path
    problem = f"{purpose} needs {size_text(needed)} in {place} on {host}, which has {size_text(free)} free"
    return MeadowError(problem, "Free some space there. `docker system df` shows what Docker holds.", "disk")


def flush(host: Host) -> None:
    """Write the host's page cache to its disk. Docker does not, so a power cut would empty its newest files."""
    host.run("sync", limit=SLOW_DISK)


def size_text(size: float) -> str:
    for unit, name in ((1e9, "GB"), (1e6, "MB")):
        if size >= unit:
            return f"{size / unit:.1f} {name}"
    return f"{size / 1e3:.0f} kB"

"""Where a host's Docker keeps its images, and how much room is left there."""

from dataclasses import dataclass

from fleet.facts.docker_state import EngineFacts
from fleet.hosts import disk
from fleet.hosts.host import Host

NEW_INSTALL = "/var/lib"
# Docker uses the system's containerd where one runs, and otherwise starts its own inside its data-root.
CONTAINERD_ROOT = r"""[ -S /run/containerd/containerd.sock ] || exit
root=$(sed -n "s/^root *= *[\"']\(.*\)[\"'].*/\1/p" /etc/containerd/config.toml 2>/dev/null)
printf %s "${root:-/var/lib/containerd}"
"""
SPOOLED = "cd; du -sk .cache/meadow 2>/dev/null | cut -f 1"


@dataclass(frozen=True)
class ImageStore:
    folder: str
    free: int | None  # None where the host cannot see the disk
    shares_home_disk: bool
    spooled: int = 0  # bytes that an interrupted transfer has left in the home folder


def image_folder(host: Host, engine: EngineFacts | None) -> str:
    """Return the folder that grows when an image is loaded. The containerd store ignores Docker's data-root."""
    if engine is None:
        return NEW_INSTALL
    if engine.has_containerd_store and not engine.is_rootless:
        return host.run(CONTAINERD_ROOT).output or engine.root
    return engine.root


def look_at_image_store(host: Host, engine: EngineFacts | None) -> ImageStore:
    folder, spooled = image_folder(host, engine), host.run(SPOOLED).output.strip()
    return ImageStore(
        folder,
        disk.free_space(host, folder),
        disk.shares_home_disk(host, folder),
        int(spooled) * 1024 if spooled.isdigit() else 0,
    )

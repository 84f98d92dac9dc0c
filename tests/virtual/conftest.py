import os
import shutil
import subprocess
from pathlib import Path

import pytest

from fleet.cache import cache_folder
from tests.lab.conftest import base_image, docker, lab_up, unavailable  # noqa: F401
from tests.virtual.machine import PASSWORD, VirtualMachine


@pytest.fixture(scope="session")
def board_images():
    """The kernel and disk that make-disk writes. They are made once, and kept."""
    folder = Path(os.environ.get("MEADOW_TEST_BOARD") or cache_folder("virtual-board"))
    needed = ["qemu-system-aarch64", "debugfs", "socat"]
    needed += [] if (folder / "disk").exists() else ["mmdebstrap", "dpkg-scanpackages"]
    if missing := [program for program in needed if not shutil.which(program)]:
        unavailable(f"the virtual board needs {', '.join(missing)}")
    if not (folder / "disk").exists():
        if os.getuid():
            unavailable(f"the virtual board has no disk. Run: sudo tests/virtual/make-disk {folder}")
        subprocess.run([Path(__file__).with_name("make-disk"), folder], check=True)
    return folder


@pytest.fixture(scope="module")
def join(board_images, base_image, tmp_path_factory):  # noqa: F811
    """Boots a machine beside a lab's hosts, and moves the lab to an empty folder whose SSH config reaches them all."""
    machines = []

    def boot(lab, name, memory_mb, forwards):
        machines.append(
            machine := VirtualMachine(name, board_images, tmp_path_factory.mktemp(name), memory_mb, forwards)
        )
        machine.power_on()
        with machine.ssh_config.open("a") as config:
            config.write(lab.ssh_config.read_text())
        lab.folder = tmp_path_factory.mktemp("orchard")
        lab.environment["FLEET_SUDO_PASSWORD"] = PASSWORD
        lab.bases = {
            "debian": base_image("MEADOW_BASE", "debian:trixie-slim"),
            "debian-arm64": base_image("MEADOW_TEST_ARM64_BASE", "arm64v8/debian:trixie-slim"),
        }
        return machine

    yield boot
    for machine in machines:
        machine.discard()

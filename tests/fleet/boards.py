"""The facts script's output for boards that we lack. The release lines and device trees are as owners posted them."""

from fleet.facts.docker_state import Container, EngineFacts
from fleet.facts.machine import parse_machine

NOW = 1_800_000_000
PC = {
    "system": "Linux",
    "machine": "x86_64",
    "bits": "64",
    "model": "",
    "compatible": "",
    "tegra": "",
    "cards": "",
    "memory": "MemTotal:        3884328 kB",
    "throttled": "",
    "identity": "0b1c\nnet:[4026531840]",
    "ids": "1000\n1000\n1000 4 27 999",
    "gpu_groups": "video:x:44:pi\nrender:x:104:",
    "programs": "docker\napt-get",
    "package": "",
    "socket": "",
    "at_boot": "enabled",
    "docker_kind": "",
    "host_libraries": "",
    "home": "/home/pi",
    "home_free": "20000000",
    "connection": "10.0.0.2 50000 10.0.0.9 22",
    "server": "",
    "data": "folder\n/data/cam",
    "data_owner": "",
    "time": str(NOW),
}
PI = PC | {
    "machine": "aarch64",
    "model": "Raspberry Pi 4 Model B Rev 1.5\n",
    "compatible": "raspberrypi,4-model-b\nbrcm,bcm2711\n",
    "throttled": "throttled=0x0",
}


def jetson(chip, model, release):
    return PC | {
        "machine": "aarch64",
        "model": f"{model}\n",
        "compatible": f"nvidia,p3449-0000\nnvidia,{chip}\n",
        "tegra": release,
        "programs": "docker\napt-get\nnvidia-container-runtime",
        "host_libraries": "cuda.csv\ncudnn.csv\nl4t.csv",
    }


NANO = jetson(
    "tegra210",
    "NVIDIA Jetson Nano Developer Kit",
    "# R32 (release), REVISION: 7.1, GCID: 29818004, BOARD: t210ref, EABI: aarch64, DATE: Sat Feb 19 17:05:08 UTC 2022",
)
XAVIER = jetson(
    "tegra194",
    "Jetson-AGX",
    "# R35 (release), REVISION: 4.1, GCID: 33958178, BOARD: t186ref, EABI: aarch64, DATE: Tue Aug  1 19:57:35 UTC 2023",
)
ORIN = jetson(
    "tegra234",
    "NVIDIA Jetson Orin Nano Developer Kit",
    "# R36 (release), REVISION: 4.3, GCID: 38968081, BOARD: generic, EABI: aarch64, DATE: Wed Jan  8 01:49:37 UTC 2025",
)
THOR = jetson(
    "tegra264",
    "NVIDIA Jetson AGX Thor Developer Kit",
    "# R39 (release), REVISION: 2.0, GCID: 45755727, BOARD: generic, EABI: aarch64, "
    "DATE: Mon Jun  1 09:28:48 PM UTC 2026",
)
CARD = "GPU 0: NVIDIA GeForce RTX 3060 (UUID: GPU-5d0f)"


def machine(board, **changes):
    return parse_machine("".join(f"\n@@{name}\n{text}\n" for name, text in (board | changes).items()), NOW)


def engine(*containers, version=(26, 1, 5), runtimes=("runc",), images=(), architecture="arm64"):
    by_name = {container.name: container for container in containers}
    return EngineFacts(version, architecture, "/var/lib/docker", frozenset(runtimes), frozenset(images), by_name)


def container(device, spec="old", state="running", prefix="meadow"):
    return Container(f"{prefix}.orchard.{device}", device, "image", spec, state, "Up 2 hours", "2027-01-15T08:00:00")

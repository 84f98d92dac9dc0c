"""Finds problems in a host's facts. The functions are pure, so that each has a test on recorded output."""

import shlex
from datetime import timedelta
from typing import Literal

from fleet.config.sections import SERVER, Device
from fleet.facts.data_mount import exposure
from fleet.facts.docker_state import EngineFacts
from fleet.facts.finding import Finding
from fleet.facts.machine import Machine
from fleet.hosts.disk import size_text
from fleet.images.recipe import Recipe
from meadow.monitoring.time_span import span

CLOCK_TOLERANCE = 30
EXPIRY_WARNING = timedelta(days=180)
TIGHT_MEMORY = 1.5 * 2**30
DISK_FULL, DISK_LOW = 300e6, 3e9
CUDA_LISTS = {"cuda.csv", "cudnn.csv"}
CUDA_PACKAGES = "nvidia-container-csv-cuda nvidia-container-csv-cudnn"
THROTTLING = {  # by bit of `vcgencmd get_throttled`. Bit n + 16 means that it has happened since boot
    0: ("undervoltage", "its supply voltage is too low", "Use the official power supply and a short cable."),
    3: ("overheating", "it is slowed by heat", "Give it a heat sink or a fan."),
    2: ("throttled", "its processor is throttled", "Check its cooling and its power supply."),
    1: ("throttled", "its frequency is capped", "Check its cooling and its power supply."),
}


def data_findings(machine: Machine, name: str) -> list[Finding]:
    push = "" if name == SERVER else ", or copy some with fleet data push"
    path = machine.data_path
    if exposed := exposure(machine):
        return [Finding("warning", "data_exposed", exposed.message, exposed.hint)]
    problems = {
        "missing": ("does not exist", f"Check the path{push}. Then run fleet deploy."),
        "empty": ("is empty", f"Put the data there{push}."),
        "unreadable": ("cannot be read by the SSH user", f"Run there: sudo chmod -R a+rX {shlex.quote(path)}"),
    }
    if machine.data_owner and machine.data_owner[0] == 0:
        hint = f"Run there: chmod -R a+rX {shlex.quote(path)}. Then run fleet deploy."
        if name == SERVER:
            return [Finding("error", "data_unreadable", f"only root can read its data {path}", hint)]
        return [Finding("warning", "root", f"it runs as root, since only root can read its data {path}", hint)]
    if machine.data not in problems:
        return []
    problem, hint = problems[machine.data]
    return [Finding("error", f"data_{machine.data}", f"its data {path} {problem}", hint)]


def gpu_findings(machine: Machine, device: Device, recipe: Recipe) -> list[Finding]:
    if recipe.uses_gpu or device.image != "auto" or not device.has_framework:
        return []
    if machine.is_jetson:
        problem = f"NVIDIA has no TensorFlow image for L4T {machine.l4t}, so it trains on the CPU"
        hint = "Set `framework: pytorch`, name a `base:` that has one, or accept it: `image: cpu`."
        return [Finding("warning", "gpu_unused", problem, hint)]
    if machine.cards:
        problem = f"containers cannot use its {machine.cards[0]}, so it trains on the CPU"
        return [Finding("warning", "gpu_unused", problem, "Install nvidia-container-toolkit there, and deploy again.")]
    return []


def library_findings(machine: Machine, recipe: Recipe, gpu: str | None) -> list[Finding]:
    """Report a JetPack 4 host that lacks CUDA.

    NVIDIA's r32 images hold no CUDA. The runtime mounts the host's, if the host has lists of those files.
    """
    is_r32 = recipe.kind == "jetson" and machine.l4t is not None and machine.l4t.major == 32
    if not is_r32 or gpu == "off" or machine.host_libraries is None or machine.host_libraries >= CUDA_LISTS:
        return []
    problem = "it lacks the CUDA and cuDNN that JetPack 4's containers take from the host"
    if gpu == "auto":
        hint = f"Run there: sudo apt-get install {CUDA_PACKAGES}"
        return [Finding("warning", "cuda_missing", f"{problem}, so it trains on the CPU", hint)]
    return [Finding("error", "cuda_missing", problem, f"fleet deploy installs them: {CUDA_PACKAGES}.")]


def health_findings(machine: Machine, docker_free: int | None, trains: bool = True) -> list[Finding]:
    """`trains` says whether the host trains with a framework, which a light device does not."""
    findings = []
    if abs(machine.clock_ahead) > CLOCK_TOLERANCE:
        problem = f"its clock is {span(abs(machine.clock_ahead))} {'ahead' if machine.clock_ahead > 0 else 'behind'}"
        findings.append(Finding("warning", "clock", problem, "Run there: sudo timedatectl set-ntp true"))
    free = min((space for space in (docker_free, machine.home_free) if space is not None), default=DISK_LOW)
    if free < DISK_LOW:
        level: Literal["error", "warning"] = "error" if free < DISK_FULL else "warning"
        hint = "Free some space, or use a larger card: an image needs 2 to 24 GB."
        findings.append(Finding(level, "disk", f"its disk has {size_text(free)} free", hint))
    if trains and machine.memory is not None and machine.memory < TIGHT_MEMORY:
        problem = f"its {machine.memory >> 20} MB of memory leave little for a model"
        findings.append(Finding("warning", "memory", problem, "Keep the model and its batch_size small."))
    for bit, (code, problem, hint) in THROTTLING.items():
        if machine.throttled & (0x10001 << bit) and not (code == "throttled" and machine.throttled & 0x90009):
            past = f"{problem.replace(' is ', ' has been ')} since it booted"
            findings.append(Finding("warning", code, problem if machine.throttled >> bit & 1 else past, hint))
    return findings


def engine_findings(machine: Machine, engine: EngineFacts | None) -> list[Finding]:
    if engine is None:
        state = "closed to the SSH user" if machine.socket_denied else "not running"
        problem = f"Docker is {state if 'docker' in machine.programs else 'not installed'}"
        return [Finding("warning", "docker", problem, "fleet deploy sees to that.")]
    if not machine.docker_at_boot and not engine.is_rootless:
        return [Finding("warning", "docker", "Docker does not start at boot", "fleet deploy sees to that.")]
    return rootless_findings(machine, engine)


def rootless_findings(machine: Machine, engine: EngineFacts | None) -> list[Finding]:
    if engine is None or not engine.is_rootless or machine.rootless_at_boot:
        return []
    hint = "Run there: systemctl --user enable docker && sudo loginctl enable-linger $USER"
    return [Finding("warning", "docker", "its rootless Docker runs only while the user is logged in", hint)]


def certificate_findings(left: timedelta | None) -> list[Finding]:
    if left is None or left > EXPIRY_WARNING:
        return []
    hint = "Run fleet deploy, which renews it and leaves the devices as they are."
    if left <= timedelta():
        return [Finding("error", "certificate", "its certificate has expired", hint)]
    return [Finding("warning", "certificate", f"its certificate expires in {span(left.total_seconds())}", hint)]

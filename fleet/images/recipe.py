"""Chooses the image that a host gets."""

from dataclasses import dataclass, replace

from fleet.config.sections import Build, Device
from fleet.facts.machine import Machine, Release
from meadow.errors import InputError

DEBIAN = "debian:trixie-slim"
LEAST_MEMORY = 700 * 2**20  # TensorFlow alone takes most of this. A board of 1 GB reports about 900 MB

# NVIDIA's TensorFlow image for each range of L4T releases, keyed by the range's first release.
VENDOR_BASES = {
    Release(32, 7): "nvcr.io/nvidia/l4t-tensorflow:r32.7.1-tf2.7-py3",
    Release(35, 0): "nvcr.io/nvidia/l4t-tensorflow:r35.3.1-tf2.11-py3",
    Release(36, 2): "nvcr.io/nvidia/tensorflow:24.05-tf2-py3-igpu",
    Release(36, 4): "nvcr.io/nvidia/tensorflow:25.02-tf2-py3-igpu",
}
WITHOUT_VENDOR_BASE = (38, 39)
JETSONS = {f"jetson-r{first.major}.{first.minor}".removesuffix(".0"): first for first in VENDOR_BASES}
NAMED = (
    "server-amd64",
    "server-arm64",
    "cpu-amd64",
    "cpu-arm64",
    "cuda-amd64",
    "evaluate-amd64",
    "evaluate-arm64",
    *JETSONS,
)


@dataclass(frozen=True)
class Recipe:
    kind: str  # server, cpu, cuda, evaluate or jetson; custom and custom-cuda are on a base that has its own TensorFlow
    architecture: str
    base: str
    packages: tuple[str, ...] = ()
    build_base: str = DEBIAN

    @property
    def dockerfile(self) -> str:
        if self.kind == "server":
            return "Dockerfile.server"
        return "Dockerfile.client.jetson" if self.kind in ("jetson", "custom", "custom-cuda") else "Dockerfile.client"

    @property
    def uses_gpu(self) -> bool:
        return self.kind in ("jetson", "cuda", "custom-cuda")


def recipe_for(kind: str, architecture: str, build: Build, base: str | None = None) -> Recipe:
    debian = build.bases.get("debian", DEBIAN)
    base = base or (build.bases.get("debian-arm64", debian) if architecture == "arm64" else debian)
    return Recipe(kind, architecture, base, tuple(build.packages), debian)


def named_recipe(name: str, build: Build) -> Recipe:
    if name not in NAMED:
        raise InputError(f"there is no image {name}", f"Use {', '.join(NAMED)}.")
    if name in JETSONS:
        return recipe_for("jetson", "arm64", build, vendor_base(JETSONS[name], build))
    kind, architecture = name.split("-")
    return recipe_for(kind, architecture, build)


def vendor_base(release: Release | None, build: Build) -> str | None:
    if release is None:
        return None
    public = [image for first, image in VENDOR_BASES.items() if first.major == release.major and first <= release]
    chosen = {str(key): image for key, image in build.bases.items()}
    return chosen.get(f"r{release.major}") or next(reversed(public), None)


def check_processor(machine: Machine) -> None:
    if machine.system != "Linux":
        raise InputError(f"it runs {machine.system}", "Meadow's hosts run Linux.")
    if machine.bits != 64:
        hint = "Flash a 64-bit system, such as Raspberry Pi OS (64-bit). A Pi 3 or later can run one."
        raise InputError("its system is 32-bit, and TensorFlow has no 32-bit build", hint)
    if machine.architecture not in ("amd64", "arm64"):
        raise InputError(f"TensorFlow has no build for {machine.architecture}", "Use an x86-64 or ARM64 machine.")


def is_too_small_to_train(machine: Machine) -> bool:
    return machine.memory is not None and machine.memory < LEAST_MEMORY


def choose_recipe(machine: Machine, device: Device, build: Build) -> Recipe:
    """Return the device's image recipe. Raise InputError if the board cannot do what its role needs."""
    check_processor(machine)
    if device.role == "evaluate":
        return replace(recipe_for("evaluate", machine.architecture, build), packages=())  # it runs no task.py
    if is_too_small_to_train(machine):
        problem = f"its {(machine.memory or 0) >> 20} MB of memory are too little for TensorFlow"
        raise InputError(problem, "Give it `role: evaluate`, or use a board with 1 GB or more.")
    kind, base = str(device.image), device.base
    if kind == "auto":
        if machine.is_jetson:
            kind = "cpu" if machine.l4t and machine.l4t.major in WITHOUT_VENDOR_BASE and not base else "jetson"
        else:
            kind = "cuda" if machine.cards and "nvidia-container-runtime" in machine.programs else "cpu"
    if kind == "jetson" and (base := base or vendor_base(machine.l4t, build)) is None:
        raise InputError(
            f"no TensorFlow image is known for L4T {machine.l4t}" if machine.l4t else "its L4T release is unknown",
            "Flash JetPack 4.6, 5 or 6. Or give the device `image: cpu`, or a `base:` whose python3 has TensorFlow.",
        )
    if base and kind != "jetson":
        kind = "custom-cuda" if kind == "cuda" else "custom"
    return recipe_for(kind, machine.architecture, build, base)

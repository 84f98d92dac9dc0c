"""Chooses the image that a host gets."""

import re
from dataclasses import dataclass, replace

from fleet.config.sections import Build, Device
from fleet.facts.machine import Machine, Release
from meadow.errors import InputError
from meadow.frameworks import FRAMEWORKS, PYTORCH, TENSORFLOW

DEBIAN = "debian:trixie-slim"
LEAST_MEMORY = 700 * 2**20  # either framework alone takes most of this. A board of 1 GB reports about 900 MB

# NVIDIA's TensorFlow image for each range of L4T releases, keyed by the range's first release.
VENDOR_BASES = {
    Release(32, 7): "nvcr.io/nvidia/l4t-tensorflow:r32.7.1-tf2.7-py3",
    Release(35, 0): "nvcr.io/nvidia/l4t-tensorflow:r35.3.1-tf2.11-py3",
    Release(36, 2): "nvcr.io/nvidia/tensorflow:24.05-tf2-py3-igpu",
    Release(36, 4): "nvcr.io/nvidia/tensorflow:25.02-tf2-py3-igpu",
}
PYTORCH_BASES = {
    Release(32, 7): "nvcr.io/nvidia/l4t-pytorch:r32.7.1-pth1.10-py3",
    Release(35, 0): "nvcr.io/nvidia/l4t-pytorch:r35.2.1-pth2.0-py3",
    Release(36, 2): "nvcr.io/nvidia/pytorch:24.05-py3-igpu",
    Release(36, 4): "nvcr.io/nvidia/pytorch:25.02-py3-igpu",
    Release(38, 0): "nvcr.io/nvidia/pytorch:25.10-py3",
    Release(39, 0): "nvcr.io/nvidia/pytorch:26.04-py3",  # JetPack 7.2 has CUDA 13.2, and takes the plain arm64 images
}
WITHOUT_VENDOR_BASE = (38, 39)  # for TensorFlow
JETSONS = {f"jetson-r{first.major}.{first.minor}".removesuffix(".0"): first for first in PYTORCH_BASES}
# Maxwell and Pascal cards, as nvidia-smi names them. torch 2.8 and later have no kernels for these.
OLD_CARDS = re.compile(
    r"\b(GTX (745|750|9\d\d|10\d\d)|GT 10\d\d|MX[1-3]\d\d|TITAN Xp?|P10\d-\d+|GeForce [89]\d\dMX?"
    r"|Quadro (G?P|M)\d+|Quadro K(620|1200|2200)|Tesla [PM]\d+)(?!\d)"
)
NAMED = (
    "server-amd64",
    "server-arm64",
    "cpu-amd64",
    "cpu-arm64",
    "cuda-amd64",
    "evaluate-amd64",
    "evaluate-arm64",
    *(name for name, first in JETSONS.items() if first in VENDOR_BASES),
)
NAMED_FOR_PYTORCH = (*dict.fromkeys([*NAMED, *JETSONS]), "cuda-pascal-amd64")


@dataclass(frozen=True)
class Recipe:
    # server, cpu, cuda, cuda-pascal, evaluate or jetson. custom and custom-cuda are on a base that has the framework.
    kind: str
    architecture: str
    base: str
    packages: tuple[str, ...] = ()
    build_base: str = DEBIAN
    framework: str = TENSORFLOW

    @property
    def name(self) -> str:
        """The last part of the image's repository, such as cpu-arm64 or pytorch-cpu-arm64."""
        prefix = "" if self.framework == TENSORFLOW else f"{self.framework}-"
        return f"{prefix}{self.kind}-{self.architecture}"

    @property
    def dockerfile(self) -> str:
        if self.kind == "server":
            return "Dockerfile.server"
        return "Dockerfile.client.jetson" if self.kind in ("jetson", "custom", "custom-cuda") else "Dockerfile.client"

    @property
    def uses_gpu(self) -> bool:
        return self.kind in ("jetson", "cuda", "cuda-pascal", "custom-cuda")


def recipe_for(
    kind: str, architecture: str, build: Build, base: str | None = None, framework: str = TENSORFLOW
) -> Recipe:
    debian = build.bases.get("debian", DEBIAN)
    base = base or (build.bases.get("debian-arm64", debian) if architecture == "arm64" else debian)
    return Recipe(kind, architecture, base, tuple(build.packages), debian, framework)


def named_recipe(name: str, build: Build, framework: str = TENSORFLOW) -> Recipe:
    if name not in (names := NAMED_FOR_PYTORCH if framework == PYTORCH else NAMED):
        switch = " That one needs `framework: pytorch`." * (name in NAMED_FOR_PYTORCH)
        raise InputError(f"there is no image {name}", f"Use {', '.join(names)}.{switch}")
    if name in JETSONS:
        return recipe_for("jetson", "arm64", build, vendor_base(JETSONS[name], build, framework), framework)
    kind, architecture = name.rsplit("-", 1)
    return recipe_for(kind, architecture, build, framework=framework)


def vendor_base(release: Release | None, build: Build, framework: str = TENSORFLOW) -> str | None:
    if release is None:
        return None
    bases = PYTORCH_BASES if framework == PYTORCH else VENDOR_BASES
    public = [image for first, image in bases.items() if first.major == release.major and first <= release]
    chosen = {str(key): image for key, image in build.bases.items()}
    return chosen.get(f"r{release.major}") or next(reversed(public), None)


def check_processor(machine: Machine, framework: str = TENSORFLOW) -> None:
    title = FRAMEWORKS[framework].title
    if machine.system != "Linux":
        raise InputError(f"it runs {machine.system}", "Meadow's hosts run Linux.")
    if machine.bits != 64:
        hint = "Flash a 64-bit system, such as Raspberry Pi OS (64-bit). A Pi 3 or later can run one."
        raise InputError(f"its system is 32-bit, and {title} has no 32-bit build", hint)
    if machine.architecture not in ("amd64", "arm64"):
        raise InputError(f"{title} has no build for {machine.architecture}", "Use an x86-64 or ARM64 machine.")


def is_too_small_to_train(machine: Machine) -> bool:
    return machine.memory is not None and machine.memory < LEAST_MEMORY


def choose_recipe(machine: Machine, device: Device, build: Build, framework: str = TENSORFLOW) -> Recipe:
    """Return the device's image recipe. Raise InputError if the board cannot do what its role needs."""
    check_processor(machine, framework)
    title = FRAMEWORKS[framework].title
    if not device.has_framework:  # it runs no task.py
        return replace(recipe_for("evaluate", machine.architecture, build, framework=framework), packages=())
    if is_too_small_to_train(machine):
        problem = f"its {(machine.memory or 0) >> 20} MB of memory are too little for {title}"
        hint = f"Give it `role: light` to train without {title}, or `role: evaluate`. Or use a board with 1 GB or more."
        raise InputError(problem, hint)
    kind, base = str(device.image), device.base
    if kind == "jetson" or (kind == "auto" and machine.is_jetson):
        base = base or vendor_base(machine.l4t, build, framework)
    if kind == "auto":
        kind = _usual_kind(machine, base)
    if kind == "jetson" and base is None:
        jetpacks = "4.6, 5, 6 or 7" if framework == PYTORCH else "4.6, 5 or 6"
        raise InputError(
            f"no {title} image is known for L4T {machine.l4t}" if machine.l4t else "its L4T release is unknown",
            f"Flash JetPack {jetpacks}. Or give the device `image: cpu`, or a `base:` whose python3 has {title}.",
        )
    if base and kind != "jetson":
        kind = "custom-cuda" if kind == "cuda" else "custom"
    if kind == "cuda" and framework == PYTORCH:
        kind = _pytorch_cuda_kind(machine)
    return recipe_for(kind, machine.architecture, build, base, framework)


def _usual_kind(machine: Machine, base: str | None) -> str:
    if machine.is_jetson:
        return "cpu" if machine.l4t and machine.l4t.major in WITHOUT_VENDOR_BASE and not base else "jetson"
    return "cuda" if machine.cards and "nvidia-container-runtime" in machine.programs else "cpu"


def _pytorch_cuda_kind(machine: Machine) -> str:
    if machine.architecture != "amd64":  # the locked release's wheel for arm64 is a CPU build
        hint = "Give the device `image: cpu`, or a `base:` whose python3 has PyTorch with CUDA, such as NVIDIA's."
        raise InputError("Meadow's CUDA image with PyTorch is for x86 only", hint)
    return "cuda-pascal" if any(map(OLD_CARDS.search, machine.cards)) else "cuda"

"""The boards that practice hosts imitate. All have this machine's processor, and no GPU."""

import json
from dataclasses import dataclass

from meadow.errors import InputError


@dataclass(frozen=True)
class Board:
    kind: str
    stem: str  # the start of the host's name, as in pi-1
    model: str = ""
    chip: str = ""
    release: str = ""
    has_docker: bool = True
    containerd_store: bool = False
    is_light: bool = False

    def files(self) -> dict[str, bytes]:
        files = {"daemon.json": json.dumps({"features": {"containerd-snapshotter": self.containerd_store}})}
        if self.model:
            files |= {"model": f"{self.model}\0", "compatible": f"{self.chip}\0"}
        if self.release:
            major, minor = self.release.split(".", 1)
            files["nv_tegra_release"] = f"# R{major} (release), REVISION: {minor}, BOARD: lab, EABI: lab\n"
        return {name: text.encode() for name, text in files.items()}


SERVER_BOARD = Board("server", "server")
BOARDS = {
    board.kind: board
    for board in (
        Board("pi", "pi", "Raspberry Pi 4 Model B (lab)", "brcm,bcm2711", has_docker=False),
        Board("zero", "zero", "Raspberry Pi Zero 2 W (lab)", "brcm,bcm2837", is_light=True),
        Board("pc", "pc", containerd_store=True),
        Board("r32", "nano", "NVIDIA Jetson Nano (lab)", "nvidia,tegra210", "32.7.1"),
        Board("r35", "xavier", "Jetson-AGX (lab)", "nvidia,tegra194", "35.4.1"),
        Board("r36", "orin", "NVIDIA Jetson Orin Nano (lab)", "nvidia,tegra234", "36.4.3", containerd_store=True),
        Board("r38", "thor", "NVIDIA Jetson AGX Thor (lab)", "nvidia,tegra264", "38.2.0", containerd_store=True),
    )
}
DEFAULT_BOARDS = ("pi", "pi", "pc")


def read_boards(wanted: list[str]) -> tuple[dict[str, Board], dict[str, str]]:
    """Parse each KIND or KIND=BASE. Return the boards by name, and the base images by kind."""
    boards: dict[str, Board] = {}
    bases: dict[str, str] = {}
    for kind, _, base in (each.partition("=") for each in wanted or DEFAULT_BOARDS):
        if kind not in BOARDS:
            raise InputError(f"--board {kind}: there is no such board", f"Use {', '.join(BOARDS)}.")
        if bool(base) != bool(BOARDS[kind].release):
            hint = f"Write --board {kind}=IMAGE, with an image for this machine whose python3 has the framework."
            raise InputError(
                f"--board {kind}: only a Jetson has a base, and it needs one", hint if not base else "Drop it."
            )
        number = 1 + sum(board.kind == kind for board in boards.values())
        boards[f"{BOARDS[kind].stem}-{number}"] = BOARDS[kind]
        bases |= {kind: base} if base else {}
    return boards, bases

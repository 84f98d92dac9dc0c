import pytest

from fleet.config.sections import Build, Device
from fleet.deploy.findings import data_findings, engine_findings, gpu_findings, health_findings
from fleet.images.recipe import NAMED, choose_recipe, named_recipe
from meadow.errors import InputError
from tests.fleet.boards import CARD, NANO, NOW, ORIN, PC, PI, THOR, XAVIER, engine, machine

NVIDIA = "nvcr.io/nvidia/"
DEBIAN = "debian:trixie-slim"


@pytest.mark.parametrize(
    "board, changes, chip, kind, base",
    [
        (NANO, {}, "tegra210", "jetson", NVIDIA + "l4t-tensorflow:r32.7.1-tf2.7-py3"),
        (NANO, {"tegra": "32.7.1-20220219090432"}, "tegra210", "jetson", NVIDIA + "l4t-tensorflow:r32.7.1-tf2.7-py3"),
        (NANO, {"compatible": "nvidia,tegra186"}, "tegra186", "jetson", NVIDIA + "l4t-tensorflow:r32.7.1-tf2.7-py3"),
        (XAVIER, {}, "tegra194", "jetson", NVIDIA + "l4t-tensorflow:r35.3.1-tf2.11-py3"),
        (ORIN, {"tegra": "36.2.0-2023"}, "tegra234", "jetson", NVIDIA + "tensorflow:24.05-tf2-py3-igpu"),
        (ORIN, {"tegra": "36.3.0-2024"}, "tegra234", "jetson", NVIDIA + "tensorflow:24.05-tf2-py3-igpu"),
        (ORIN, {}, "tegra234", "jetson", NVIDIA + "tensorflow:25.02-tf2-py3-igpu"),
        (THOR, {"tegra": "38.2.0-2025"}, "tegra264", "cpu", DEBIAN),
        (THOR, {}, "tegra264", "cpu", DEBIAN),
        (PI, {}, None, "cpu", DEBIAN),
        (PC, {}, None, "cpu", DEBIAN),
        (PC, {"cards": CARD}, None, "cpu", DEBIAN),
        (PC, {"cards": CARD, "programs": "docker nvidia-container-runtime"}, None, "cuda", DEBIAN),
    ],
)
def test_each_board_gets_its_image(board, changes, chip, kind, base):
    found = machine(board, **changes)
    recipe = choose_recipe(found, Device(), Build())
    assert (found.chip, recipe.kind, recipe.base) == (chip, kind, base)
    assert recipe.architecture == ("amd64" if board is PC else "arm64")


def test_a_board_is_described():
    assert machine(XAVIER).description == "Jetson-AGX, L4T r35.4, arm64, 3.7 GB"
    assert machine(PC, cards=CARD).description == "PC, NVIDIA GeForce RTX 3060, amd64, 3.7 GB"


@pytest.mark.parametrize(
    "board, changes, problem, fix",
    [
        (PI, {"bits": "32"}, "32-bit", "64-bit"),  # uname still says aarch64
        (PI, {"machine": "armv7l", "bits": ""}, "32-bit", "64-bit"),
        (PI, {"memory": "MemTotal:  427072 kB"}, "417 MB", "role: evaluate"),
        (PC, {"machine": "riscv64"}, "riscv64", "ARM64"),
        (PC, {"system": "Darwin"}, "Darwin", "Linux"),
        (NANO, {"tegra": "# R32 (release), REVISION: 5.1, GCID: 1"}, "L4T r32.5", "JetPack 4.6"),
        (ORIN, {"tegra": "# R41 (release), REVISION: 0.0, GCID: 1"}, "L4T r41.0", "image: cpu"),
        (ORIN, {"tegra": ""}, "L4T release is unknown", "base:"),
    ],
)
def test_an_unsupported_board_is_refused_with_what_to_do(board, changes, problem, fix):
    with pytest.raises(InputError, match=problem) as refusal:
        choose_recipe(machine(board, **changes), Device(), Build())
    assert fix in refusal.value.hint


@pytest.mark.parametrize(
    "board, device, bases, expected",
    [
        (NANO, {"image": "cpu"}, {}, ("cpu", DEBIAN, "Dockerfile.client")),
        (NANO, {}, {"r32": "mine"}, ("jetson", "mine", "Dockerfile.client.jetson")),
        (THOR, {"base": "mine"}, {}, ("jetson", "mine", "Dockerfile.client.jetson")),
        (PI, {"base": "mine"}, {}, ("custom", "mine", "Dockerfile.client.jetson")),
        (PI, {}, {"debian": "a", "debian-arm64": "b"}, ("cpu", "b", "Dockerfile.client")),
    ],
)
def test_the_user_can_choose_another_image(board, device, bases, expected):
    recipe = choose_recipe(machine(board), Device(**device), Build(bases=bases))
    assert (recipe.kind, recipe.base, recipe.dockerfile) == expected


def test_the_named_images_are_those_that_boards_get():
    named = {named_recipe(name, Build()) for name in NAMED}
    assert len(named) == len(NAMED)
    assert {choose_recipe(machine(board), Device(), Build()) for board in (NANO, XAVIER, ORIN, PI, PC)} <= named


@pytest.mark.parametrize(
    "board, changes, expected",
    [
        (PI, {}, []),
        (NANO, {}, []),
        (PI, {"throttled": "throttled=0x50000"}, [("warning", "undervoltage", "has been too low since it booted")]),
        (PI, {"throttled": "throttled=0x50005"}, [("warning", "undervoltage", "is too low")]),
        (PI, {"throttled": "throttled=0x80008"}, [("warning", "overheating", "is slowed by heat")]),
        (PI, {"throttled": "throttled=0x20000"}, [("warning", "throttled", "has been capped")]),
        (NANO, {"time": "946684800"}, [("warning", "clock", "9876 days behind")]),
        (PI, {"time": str(NOW + 60)}, [("warning", "clock", "60 s ahead")]),
        (PI, {"home_free": "2000000"}, [("warning", "disk", "2.0 GB free")]),
        (PI, {"home_free": "0"}, [("error", "disk", "0 kB free")]),
        (PI, {"memory": "MemTotal: 930000 kB"}, [("warning", "memory", "908 MB")]),
        (PI, {"data": "missing\n/data/cam"}, [("error", "data_missing", "/data/cam does not exist")]),
        (PI, {"data": "empty\n/data/cam"}, [("error", "data_empty", "is empty")]),
        (PI, {"data": "unreadable\n/data/cam"}, [("error", "data_unreadable", "cannot be read")]),
        (PI, {"at_boot": "disabled"}, [("warning", "docker", "at boot")]),
        (PC, {"cards": CARD}, [("warning", "gpu_unused", "RTX 3060")]),
        (THOR, {}, [("warning", "gpu_unused", "r39.2")]),
    ],
)
def test_each_problem_has_a_finding_and_a_fix(board, changes, expected):
    found = machine(board, **changes)
    findings = health_findings(found, None) + data_findings(found, "a") + engine_findings(found, engine())
    findings += gpu_findings(found, Device(), choose_recipe(found, Device(), Build()))
    assert [(each.level, each.code) for each in findings] == [(level, code) for level, code, _ in expected]
    assert all(words in each.message and each.hint for each, (_, _, words) in zip(findings, expected, strict=True))

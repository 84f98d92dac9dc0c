"""The images of a fleet with `framework: pytorch`."""

import re

import pytest

from fleet.config.load import load_config
from fleet.config.run_request import Request
from fleet.config.sections import Build, Device, Fleet
from fleet.images.context import build_arguments, image_name, is_image_of
from fleet.images.recipe import NAMED, NAMED_FOR_PYTORCH, choose_recipe, named_recipe
from fleet.images.sizes import estimated_size
from fleet.local.compose_framework import for_this_image
from meadow.errors import InputError
from meadow.runs.folder import RunFolder
from meadow.settings import Training
from tests.fleet.boards import NANO, ORIN, PC, PI, THOR, XAVIER, machine
from tests.support import ROOT

NVIDIA = "nvcr.io/nvidia/"


def with_card(name, board=PC):
    return machine(board, cards=f"GPU 0: {name} (UUID: GPU-1)", programs="docker nvidia-container-runtime")


def chosen(found, build=None, **device):
    return choose_recipe(found, Device(**device), build or Build(), "pytorch")


def locked(name):
    return dict(re.findall(r"^([\w-]+)==([\w.]+)", (ROOT / f"locks/{name}.txt").read_text(), re.MULTILINE))


@pytest.mark.parametrize(
    "board, changes, base",
    [
        (NANO, {}, "l4t-pytorch:r32.7.1-pth1.10-py3"),
        (XAVIER, {}, "l4t-pytorch:r35.2.1-pth2.0-py3"),
        (ORIN, {"tegra": "36.3.0-2024"}, "pytorch:24.05-py3-igpu"),
        (ORIN, {}, "pytorch:25.02-py3-igpu"),
        (THOR, {"tegra": "38.2.0-2025"}, "pytorch:25.10-py3"),
        (THOR, {}, "pytorch:26.04-py3"),
    ],
)
def test_each_jetson_gets_nvidias_pytorch(board, changes, base):
    recipe = chosen(machine(board, **changes))
    assert (recipe.dockerfile, recipe.base, recipe.uses_gpu) == ("Dockerfile.client.jetson", NVIDIA + base, True)


def test_jetpack_7_takes_the_users_base_or_the_cpu_image():
    assert chosen(machine(THOR), Build(bases={"r39": "mine"})).base == "mine"
    assert chosen(machine(THOR), image="cpu").base == "debian:trixie-slim"


@pytest.mark.parametrize(
    "lock, cards",
    [
        ("cuda", ["GeForce RTX 3060", "GeForce GTX 1660 Ti", "GeForce GTX 1650", "Tesla V100-PCIE-16GB", "TITAN V"]),
        ("cuda", ["TITAN RTX", "Tesla T4", "Quadro RTX 4000", "Quadro GV100", "GeForce MX450", "RTX PRO 6000"]),
        ("cuda-pascal", ["GeForce GTX 1080 Ti", "GeForce GTX 970M", "GeForce GT 1030", "TITAN X (Pascal)", "TITAN Xp"]),
        ("cuda-pascal", ["Tesla P100-PCIE-16GB", "Tesla M40", "Quadro P2000", "Quadro M1000M", "GeForce MX150"]),
    ],
)
def test_a_card_gets_a_torch_with_kernels_for_it(lock, cards):
    recipes = [chosen(with_card(f"NVIDIA {card}")) for card in cards]
    assert {(build_arguments(recipe)["LOCK"], recipe.uses_gpu) for recipe in recipes} == {(lock, True)}


@pytest.mark.parametrize(
    "found, problem",
    [
        (machine(PI, bits="32"), "PyTorch has no 32-bit"),
        (machine(PI, memory="MemTotal:  427072 kB"), "too little for PyTorch"),
        (machine(ORIN, tegra="# R41 (release), REVISION: 0.0, GCID: 1"), "no PyTorch image is known for L4T r41"),
        (with_card("NVIDIA GB10", PI), "x86 only"),
    ],
)
def test_a_refusal_names_pytorch(found, problem):
    with pytest.raises(InputError, match=problem) as refusal:
        chosen(found)
    assert "TensorFlow" not in refusal.value.hint


def test_no_image_shares_a_repository_with_tensorflows_and_each_has_a_lock_and_a_size():
    fleet = Fleet()
    others = {image_name(fleet, named_recipe(name, Build())).split(":")[0] for name in NAMED}
    for recipe in (named_recipe(name, Build(), "pytorch") for name in NAMED_FOR_PYTORCH):
        assert image_name(fleet, recipe).split(":")[0] not in others
        assert is_image_of(fleet, image_name(fleet, recipe))
        assert locked(f"pytorch-{build_arguments(recipe).get('LOCK', 'image')}")["onnxruntime"]
        assert estimated_size(recipe).unpacked
    with pytest.raises(InputError) as refusal:
        named_recipe("jetson-r39", Build())
    assert "framework: pytorch" in refusal.value.hint


def test_only_the_cuda_locks_can_install_a_cuda_build_and_no_lock_has_both_frameworks():
    for name in (file.stem for file in ROOT.glob("locks/pytorch-*.txt")):
        packages = " ".join(locked(name))
        assert not re.search("tensorflow|keras|litert", packages), name
        assert bool(re.search("torch|nvidia", packages)) == ("cuda" in name), name
    for name in ("dev", "image", "cuda", "evaluate", "node"):
        assert not {"torch", "onnxscript", "safetensors"} & set(locked(name)), name


def test_the_cpu_builds_are_one_release_on_both_architectures():
    pinned = dict(re.findall(r'"(torch\w*)==([\d.]+)"', (ROOT / "docker/cpu-torch.toml").read_text()))
    assert pinned["torch"] == locked("torch")["torch"] == locked("conda-torch")["pytorch"]
    assert all(pinned[name] == locked(f"conda-{name}")[name] for name in ("torchvision", "torchaudio"))


@pytest.mark.parametrize(
    "image, config, assignments, expected",
    [
        ("pytorch", None, [], "pytorch"),
        ("tensorflow", None, [], "tensorflow"),
        ("pytorch", "framework: pytorch", [], "pytorch"),
        ("tensorflow", "framework: pytorch", [], "MEADOW_FRAMEWORK=pytorch"),
        ("tensorflow", None, ["framework=pytorch"], "MEADOW_FRAMEWORK=pytorch"),
        ("pytorch", None, ["framework=tensorflow"], "MEADOW_FRAMEWORK=tensorflow"),
        ("pytorch", "name: orchard", [], "put `framework: pytorch` in fleet.yaml"),
    ],
)
def test_compose_trains_only_its_images_framework(tmp_path, monkeypatch, image, config, assignments, expected):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MEADOW_FRAMEWORK", image)
    if config:
        (tmp_path / "fleet.yaml").write_text(config)
    if expected == image:
        assert load_config(None, for_this_image(Request(None, assignments)).assignments).fleet.framework == image
    else:
        with pytest.raises(InputError, match="Compose's images have") as refusal:
            for_this_image(Request(None, assignments))
        assert expected in refusal.value.hint


def test_compose_resumes_a_run_only_with_its_framework(tmp_path, monkeypatch):
    RunFolder(tmp_path).create("first", Training(framework="pytorch"))
    request = Request(out=tmp_path, resume=True)
    monkeypatch.setenv("MEADOW_FRAMEWORK", "pytorch")
    assert for_this_image(request) == request
    monkeypatch.setenv("MEADOW_FRAMEWORK", "tensorflow")
    with pytest.raises(InputError, match="the job needs PyTorch"):
        for_this_image(request)

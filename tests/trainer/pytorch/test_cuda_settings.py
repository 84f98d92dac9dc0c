"""The GPU settings, against a stand-in for torch.cuda that has its quirks."""

import os
from types import SimpleNamespace

import pytest
import torch

from meadow.trainer.errors import Refusal
from meadow.trainer.pytorch import gpu, replicas
from meadow.trainer.pytorch.network import Network


class Cuda:
    """Reads CUDA_VISIBLE_DEVICES on the first call only, and lists GPUs for which it has no kernels."""

    def __init__(self, count, failing=None):
        self.count, self.failing, self.seen = count, failing or {}, None
        self.current, self.fractions = 0, {}

    def device_count(self):
        if self.seen is None:
            self.seen = 0 if os.environ.get("CUDA_VISIBLE_DEVICES") == "" else self.count
        return self.seen

    def is_available(self):
        return self.device_count() > 0

    def set_device(self, number):
        self.current = range(self.device_count())[number]

    def get_device_name(self, number):
        return f"Card {range(self.device_count())[number]}"

    def get_device_properties(self, number):
        return SimpleNamespace(total_memory=(number + 1) * 2**32)

    def set_per_process_memory_fraction(self, fraction, number):
        assert isinstance(fraction, float) and 0 <= fraction <= 1
        self.fractions[number] = fraction

    def compute_on(self, number):
        if number in self.failing:
            raise RuntimeError(f"CUDA error: {self.failing[number]}\nCUDA kernel errors might be reported later")


@pytest.fixture
def configure(monkeypatch):
    def run(cuda, setting="auto", memory_mb=None, gpus=None):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1,2")
        monkeypatch.setattr(gpu, "_compute_on", cuda.compute_on)
        return gpu.configure_gpus(cuda, setting, memory_mb, gpus)

    return run


@pytest.mark.parametrize("gpus, numbers", [(None, [0]), ("all", [0, 1, 2]), ([2, 1], [2, 1])])
def test_gpus_chooses_the_cards_and_the_first_is_what_cuda_means(configure, gpus, numbers):
    cuda = Cuda(3)
    assert configure(cuda, gpus=gpus) == [f"cuda:{number}" for number in numbers]
    assert (cuda.current, cuda.fractions) == (numbers[0], {})


def test_off_hides_the_gpu_from_the_users_code(configure):
    cuda = Cuda(1)
    assert configure(cuda, "off") == []
    assert (cuda.is_available(), cuda.device_count()) == (False, 0)


def test_the_memory_limit_is_in_megabytes_on_each_card(configure):
    cuda = Cuda(2)
    devices = configure(cuda, memory_mb=6144, gpus="all")
    assert cuda.fractions == {0: 1, 1: 0.75}
    assert gpu.describe_gpus(cuda, devices, 6144)[1] == {
        "name": "Card 1",
        "memory_growth": False,
        "memory_limit_mb": 6144,
    }


def test_a_missing_gpu_is_refused_only_if_it_is_required_or_named_beside_others(configure):
    assert configure(Cuda(0), gpus=[1]) == []
    with pytest.raises(Refusal, match="'required', but PyTorch sees no GPU"):
        configure(Cuda(0), "required")
    with pytest.raises(Refusal, match="names GPU 1, but PyTorch sees 1"):
        configure(Cuda(1), gpus=[1])


def test_a_gpu_without_kernels_counts_as_none(configure, caplog):
    failing = {0: "no kernel image is available for execution on the device"}
    with pytest.raises(Refusal, match=r"cannot compute on Card 0: .*no kernel image.*device$") as refusal:
        configure(Cuda(1, failing), "required")
    assert refusal.value.code == "no_gpu"
    cuda = Cuda(1, failing)
    assert (configure(cuda), cuda.is_available()) == ([], False)
    assert "Training on the CPU" in caplog.text


def test_a_full_gpu_is_not_taken_for_a_missing_one(configure):
    with pytest.raises(RuntimeError, match="out of memory"):
        configure(Cuda(1, {0: "out of memory"}))


def test_a_batch_is_spread_only_if_no_gpu_gets_a_single_example(monkeypatch):
    monkeypatch.setattr(torch.nn, "DataParallel", lambda module, numbers: lambda x: list(map(len, x.chunk(3))))
    network = Network(torch.nn.Identity(), SimpleNamespace(names=[None]))
    spread = replicas.Replicas(network, ["cuda:2", "cuda:0", "cuda:1"], None)
    assert spread.computed_on == "GPU:0+GPU:1+GPU:2"
    for size in range(1, 20):
        x = torch.zeros(size)
        shares = list(map(len, x.chunk(3)))
        found = spread.call(x, size)
        assert found == shares if min(shares) > 1 else found is x

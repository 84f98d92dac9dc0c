"""Sets up the GPUs, and keeps code that asks for CUDA working where there is none."""

import logging
import os
from contextlib import ExitStack, contextmanager
from typing import Any, Dict, Iterator, List, Optional, Union
from unittest import mock

import torch
from torch import nn

from meadow.trainer.errors import Refusal, is_out_of_memory, summary
from meadow.trainer.gpu_choice import choose_gpus

log = logging.getLogger(__name__)

MEGABYTE = 2**20
# These come from a driver or a missing kernel. They quote no data, and the operator needs their text.
MACHINE_ERRORS = ("CUDA error: ", "CUDA driver ", "cuDNN error: ")


def configure_gpus(
    cuda: Any, gpu: str, memory_mb: Optional[int], gpus: Union[str, List[int], None] = None
) -> List[str]:
    """Apply the GPU settings to `cuda`, which is `torch.cuda`, and return the devices to train on."""
    if gpu == "off":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""  # CUDA reads this once, on the first call of any kind
    present = cuda.device_count() if gpu != "off" and cuda.is_available() else 0
    chosen = choose_gpus("PyTorch", present, gpu, gpus)
    for number in chosen:
        problem = _why_unusable(cuda, number)
        if problem and gpu == "required":
            hint = "Use a build of PyTorch that was made for this GPU and driver, or set training.gpu to 'off'."
            raise Refusal(f"training.gpu is 'required', but {problem}", hint, code="no_gpu")
        if problem:
            log.warning("Training on the CPU, since %s", problem)
            chosen = []
            break
    if not chosen:
        cuda.is_available = lambda: False  # the user's code chooses its device by this
        return []
    cuda.set_device(chosen[0])  # what "cuda" and `.cuda()` mean in the user's code
    # Without a limit, PyTorch takes memory as it needs it.
    for number in chosen if memory_mb else ():
        total = cuda.get_device_properties(number).total_memory
        cuda.set_per_process_memory_fraction(min(1.0, (memory_mb or 0) * MEGABYTE / total), number)
    return [f"cuda:{number}" for number in chosen]


def describe_gpus(cuda: Any, devices: List[str], memory_mb: Optional[int]) -> List[Dict[str, Any]]:
    names = [cuda.get_device_name(torch.device(each).index) for each in devices]
    return [{"name": name, "memory_growth": memory_mb is None, "memory_limit_mb": memory_mb} for name in names]


def is_machine_error(error: BaseException) -> bool:
    return isinstance(error, RuntimeError) and str(error).startswith(MACHINE_ERRORS)


def _why_unusable(cuda: Any, number: int) -> Optional[str]:
    """Compute on a GPU, since PyTorch also lists those for which it has no kernels."""
    try:
        _compute_on(number)
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise
        cause = summary(RuntimeError(str(error).strip().split("\n")[0]))
        return f"PyTorch {torch.__version__} cannot compute on {cuda.get_device_name(number)}: {cause}"
    return None


def _compute_on(number: int) -> None:
    (torch.ones(2, device=f"cuda:{number}") + 1).sum().item()


def stay_on_the_cpu() -> None:
    """Make `.cuda()` do nothing in this process, so that one task.py suits boards with and without a GPU."""
    torch.Tensor.cuda = nn.Module.cuda = lambda self, *_, **__: self


@contextmanager
def building_on_the_cpu() -> Iterator[None]:
    """Read `.to("cuda")` as `.to("cpu")` on a machine without a GPU. Patching `to` for good would slow every step."""

    def on_the_cpu(value: Any) -> Any:
        return "cpu" if isinstance(value, (str, torch.device)) and str(value).startswith("cuda") else value

    def redirected(kind: Any) -> Any:
        to = kind.to

        def to_the_cpu(self: Any, *given: Any, **named: Any) -> Any:
            with mock.patch.object(kind, "to", to):  # a lazy parameter allows only torch's own function
                return to(self, *map(on_the_cpu, given), **{key: on_the_cpu(each) for key, each in named.items()})

        return to_the_cpu

    with ExitStack() as stack:
        if not torch.cuda.is_available():
            stay_on_the_cpu()
            for kind in (torch.Tensor, nn.Module):
                stack.enter_context(mock.patch.object(kind, "to", redirected(kind)))
        yield

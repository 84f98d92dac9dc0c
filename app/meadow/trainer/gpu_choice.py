"""Reads `training.gpu` and `training.gpus` in the same way for every framework."""

from typing import List, Union

from meadow.trainer.errors import Refusal


def choose_gpus(framework: str, present: int, gpu: str, gpus: Union[str, List[int], None]) -> List[int]:
    """Return the numbers of the GPUs to train on, of the `present` ones that the `framework` sees."""
    if gpu == "required" and not present:
        raise Refusal(
            f"training.gpu is 'required', but {framework} sees no GPU",
            f"Check the driver and that this {framework} is a GPU build, or set training.gpu to 'auto'.",
            code="no_gpu",
        )
    if not present:
        return []
    if isinstance(gpus, list) and max(gpus) >= present:
        problem = f"training.gpus names GPU {max(gpus)}, but {framework} sees {present}"
        raise Refusal(problem, "GPUs count from 0. Set it for this device, under its own `training:`.", code="no_gpu")
    return list(range(present)) if isinstance(gpus, str) else gpus or [0]

"""`--from`: fits an earlier run's PyTorch weights to a module with more classes, features or characters."""

from typing import Any, List

import numpy as np
import torch

from meadow.trainer import resizing
from meadow.trainer.resizing import Conventions
from meadow.trainer.rounding import are_within_rounding


def grow(before: Any, learner: Any) -> None:
    resizing.grow(before, learner, Conventions(".", 0, _outputs, _are_close))


def _outputs(learner: Any, arrays: Any) -> List[Any]:
    return [np.asarray(each, "float32") for each in learner.encoder.ordered(learner.network.predict(arrays))]


def _are_close(found: Any, expected: Any, learner: Any) -> bool:
    return are_within_rounding(found, expected, learner.network.dtype in (torch.float16, torch.bfloat16))

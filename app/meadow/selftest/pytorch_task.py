"""The self-test's model in PyTorch. A trainer imports it, on any board's Python.

The model has no dropout, ReLU or max pooling, with which two correct machines would end with different weights.
"""

from typing import Any, Dict

from torch import nn

FROZEN_FRONT = False  # the job sets it for light devices


def build_model(schema: Dict[str, Any]) -> Any:
    channels, *sides = schema["input_shape"]
    height, width = ((side - 3) // 4 for side in sides)  # after both convolutions
    return nn.Sequential(
        nn.Conv2d(channels, 8, 3, stride=2).requires_grad_(not FROZEN_FRONT),
        nn.Tanh(),
        nn.Conv2d(8, 16, 3, stride=2).requires_grad_(not FROZEN_FRONT),
        nn.Tanh(),
        nn.Flatten(),
        nn.Linear(16 * height * width, len(schema["classes"])),
    )

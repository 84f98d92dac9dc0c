"""What a device does in a fleet."""

from typing import Literal, get_args

# `train` has a framework. `light` trains without one, and `evaluate` only scores the model.
Role = Literal["train", "light", "evaluate"]
ROLES: tuple[Role, ...] = get_args(Role)
WITHOUT_FRAMEWORK = ("light", "evaluate")

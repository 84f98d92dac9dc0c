"""The names of PyTorch's activations and reshapes, and how to read the arguments of a recorded call."""

from typing import Any

from meadow.trainer.pytorch.front.graph import Call

# By PyTorch's name: NumPy's, and the defaults of the function's arguments. Only `alpha` may have another value.
ACTIVATIONS: dict[str, tuple[str, dict[str, Any]]] = {
    **{name: (name, {}) for name in ("relu", "relu6", "sigmoid", "tanh", "softsign", "silu", "selu", "mish")},
    "exp": ("exponential", {}),
    "hardsigmoid": ("hard_sigmoid", {}),
    "hardswish": ("hard_silu", {}),
    "hardtanh": ("relu6", {"min_val": 0, "max_val": 6}),
    "softplus": ("softplus", {"beta": 1, "threshold": 20}),
}
RESHAPING = ("view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "view_as", "reshape_as")
COPYING = ("contiguous", "clone", "float", "to", "type_as")


def bound(call: Call, **defaults: Any) -> list[Any]:
    """Return the call's first arguments, whose names and defaults are given in their order."""
    args, kwargs = call.arguments
    return [*args[: len(defaults)], *(kwargs.get(name, each) for name, each in list(defaults.items())[len(args) :])]

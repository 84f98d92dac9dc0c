"""What an autoencoder's data, loss and last layer must be like, in any framework."""

from typing import Any, Dict, List

from meadow.trainer.errors import Refusal
from meadow.trainer.inputs import input_scale

BOUNDED = {"Sigmoid": "0 to 1", "Softmax": "0 to 1", "Tanh": "-1 to 1"}
RANGES = dict(BOUNDED, Relu="0 or more")


def require_one_array(schema: Dict[str, Any]) -> None:
    if schema.get("inputs") or schema.get("characters") is not None:
        kind = "several inputs" if schema.get("inputs") else "text"
        raise Refusal(
            f"training.target: anomalies cannot be found in {kind}", "Give each example one array of numbers."
        )


def with_input_as_target(schema: Dict[str, Any]) -> Dict[str, Any]:
    return dict(schema, classes=[], target_values=[], output_shape=schema["input_shape"])


def require_fitting_loss(is_cross_entropy: bool, last: str, schema: Dict[str, Any], is_left_raw: bool) -> None:
    """`last` is the model's last operation. Inputs are left raw if the model scales them itself."""
    is_signed = _is_signed(schema, is_left_raw)
    if is_cross_entropy and (is_signed or last not in ("Sigmoid", "Softmax")):
        raise Refusal(
            "a cross-entropy loss needs inputs from 0 to 1 and a last layer with a sigmoid, "
            + ("but the scaled inputs have negative values" if is_signed else "and the model has no such layer"),
            "Use the loss mse.",
        )


def range_warnings(last: str, schema: Dict[str, Any], is_left_raw: bool) -> List[str]:
    """Return a warning if the `last` operation cannot give every value of the inputs."""
    if not (_is_signed(schema, is_left_raw) and last in RANGES) or (last == "Tanh" and schema.get("sound")):
        return []
    return [
        f"Warning: the model's outputs are {RANGES[last]}, but its inputs are scaled to lie around 0, so it cannot "
        "reconstruct them all. Remove the last layer's activation, or set training.scale to 'none' if the data is in "
        "that range"
    ]


def _is_signed(schema: Dict[str, Any], is_left_raw: bool) -> bool:
    return bool(schema.get("sound") or (input_scale(schema) and not is_left_raw))

"""Builds the built-in models as ordinary PyTorch modules. Where Keras's gives probabilities, these give logits."""

from typing import Any, Dict, List

from meadow.trainer.builtin import learning_rate_of, outputs_of
from meadow.trainer.builtin.suitability import require_suited
from meadow.trainer.pytorch.builtin.graph import INPUT, Value, joined
from meadow.trainer.pytorch.builtin.vocabulary import PYTORCH
from meadow.trainer.pytorch.layout import Layout

MOST_CHANNELS = 4  # of an image whose layout only its shape tells


def build_builtin(name: str, schema: Dict[str, Any]) -> Any:
    """Return the built-in model of that name for the stored `schema`. Raise Refusal, with the fix, if it is unsuited.

    The module takes and returns what a user's would, so an image has its channels first.
    """
    given = Layout(schema).given_schema
    example = _example(list(schema["input_shape"]), list(given["input_shape"]))
    described = dict(given, input_shape=example.sizes)
    require_suited(name, described)
    outputs = outputs_of(PYTORCH, name, example, described)
    if isinstance(outputs, dict):
        sources: Any = {target: value.ordered(False).source for target, value in outputs.items()}
    elif name == "autoencoder" and example.first:
        sources = outputs.ordered(True).source
    else:
        sources = outputs.reshaped(example.held if name == "autoencoder" else outputs.sizes).ordered(False).source
    module = joined(example.steps, sources)
    learning_rate = learning_rate_of(name, schema)
    if learning_rate:
        module.learning_rate = learning_rate
    return module


def _example(stored: List[int], given: List[int]) -> Value:
    """Return the input, which the description sees with its channels last."""
    is_left_last = given == stored and given[-1] <= MOST_CHANNELS < given[0]  # as a Dataset may give an image
    if len(stored) == 3 and not is_left_last:
        return Value([], INPUT, [*given[1:], given[0]], given, first=True)
    return Value([], INPUT, stored, given, first=False)

"""Learns what a module does by running it and watching its layers.

A module may have no plain forward pass, as a detector that needs its targets has not. A probe then finds nothing.
"""

from contextlib import ExitStack
from typing import Any, Callable, Iterable, List, Optional

import numpy as np
import torch
from torch import nn

from meadow.trainer.errors import is_out_of_memory
from meadow.trainer.inputs import Inputs
from meadow.trainer.pytorch.layout import map_tensors, tensors_in
from meadow.trainer.pytorch.network import Network, as_array, is_batch_norm
from meadow.trainer.scaling_probe import SMALL, WHITE, probe_batch, rescales

EMBEDDINGS = (nn.Embedding, nn.EmbeddingBag)
SATURATED = 0.4  # a pixel of 1 has this share of the effect of 255, where dividing by 255 would give 0.004


def scaled_by_model(network: Network, inputs: Inputs, is_table: bool) -> List[int]:
    """Return the indices of the inputs that the module rescales before its first weights, or takes as indices."""
    places = [at for at, form in enumerate(inputs.forms) if is_table or form["divide_by"] != 1]
    black = _reaching_weights(network, inputs.filled()) if places else []
    return [
        place
        for place in places
        if _is_looked_up(network, inputs, place) or _is_rescaled(network, inputs, place, black, is_table)
    ]


def expects_eight_bits(network: Network, inputs: Inputs) -> bool:
    """Whether a module that scales its images is made for a white of 255, and not of 65,535."""
    reaching = _reaching_weights(network, inputs.filled(0, WHITE * 257))
    return bool(reaching and np.abs(reaching[0]).max() > SMALL)


def norms_of_single_values(network: Network, blank_inputs: Any) -> List[Any]:
    """Return the batch normalisations that get one value for each example and channel, and so need two examples."""
    network.train()
    norms, found = [each for each in network.module.modules() if is_batch_norm(each) and each.training], []

    def watch(norm: Any, given: Any) -> None:
        found.extend([norm] if given.numel() == 2 * given.shape[1] else [])

    network.eval()
    is_scripted = any(isinstance(each, torch.jit.ScriptModule) for each in norms)
    if is_scripted or (norms and outputs_of(network, blank_inputs, norms, watch) is None):
        return [each for each in norms if getattr(each, "original_name", type(each).__name__) == "BatchNorm1d"]
    return found


def needs_two_examples(network: Network, inputs: Inputs) -> bool:
    """Whether the module takes a batch of two, and for a batch of one fails or gives outputs with other axes."""
    two = outputs_of(network, inputs.filled())
    one = outputs_of(network, map_tensors(lambda each: each[:1], inputs.filled(), np.ndarray))
    return two is not None and [each.ndim for each in one or ()] != [each.ndim for each in two]


def has_diverged(network: Network, inputs: Inputs) -> bool:
    """Whether the module gives NaN for every probe. A sound one may for one, if it divides by its input."""
    if any(bool(torch.isnan(each).any()) for each in network.module.parameters()):
        return True
    probes = (inputs.filled(), probe_batch(inputs), inputs.filled(0, 1))
    return all(any(np.isnan(each).any() for each in outputs_of(network, probe) or ()) for probe in probes)


def outputs_of(
    network: Network,
    batch: Any,
    layers: Iterable[Any] = (),
    watch: Optional[Callable[[Any, Any], None]] = None,
    with_gradients: bool = False,
) -> Optional[List[Any]]:
    """Return every output in eval mode, or None if the module fails. `watch` gets each of `layers` and its input."""

    def hook(layer: Any, given: Any) -> None:
        if watch and given and torch.is_tensor(given[0]):
            watch(layer, given[0])

    network.eval()
    with ExitStack() as stack:
        for context in (torch.set_grad_enabled(with_gradients), network.keeping_buffers()):
            stack.enter_context(context)
        for layer in layers:
            if not isinstance(layer, torch.jit.ScriptModule):  # which takes no hooks
                stack.callback(layer.register_forward_pre_hook(hook).remove)
        try:
            return [as_array(each) for each in tensors_in(network(network.tensors(batch)))]
        except Exception as error:  # the user's code may raise anything
            if is_out_of_memory(error):
                raise
            return None


def _is_rescaled(network: Network, inputs: Inputs, place: int, black: List[Any], is_table: bool) -> bool:
    white = _reaching_weights(network, inputs.filled(place, WHITE))
    if not rescales(black, white, is_table):
        return False
    # A clamp or a threshold also makes 255 small, but such a module is made for pixels from 0 to 1.
    ones = [] if is_table else _reaching_weights(network, inputs.filled(place, 1))
    changes = [(np.abs(one - zero).max(), np.abs(most - zero).max()) for zero, one, most in zip(black, ones, white)]
    return not any(by_one > SATURATED * by_white for by_one, by_white in changes)


def _is_looked_up(network: Network, inputs: Inputs, place: int) -> bool:
    """Whether the input reaches an embedding. Scaled, its indices would be cut to other whole numbers."""
    embeddings = [each for each in network.module.modules() if isinstance(each, EMBEDDINGS)]
    zeros, ones = (_given_to(network, inputs.filled(place, value), embeddings) for value in (0, 1))
    return any(not np.array_equal(*pair) for pair in zip(zeros, ones))


def _reaching_weights(network: Network, batch: Any) -> List[Any]:
    layers = [each for each in network.module.modules() if each._parameters and not list(each.children())]
    return _given_to(network, batch, [each for each in layers if list(each.parameters())])


def _given_to(network: Network, batch: Any, layers: List[Any]) -> List[Any]:
    """Return the layers' inputs, without those that trainable weights have already changed."""
    found: List[Any] = []

    def watch(_: Any, given: Any) -> None:
        if not given.requires_grad:
            found.append(as_array(given).astype("float32"))

    if layers:
        outputs_of(network, batch, layers, watch, with_gradients=True)
    return found

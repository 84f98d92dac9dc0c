"""Runs a module on a made-up batch, without a trace on its buffers or the random numbers, to see what it returns."""

import re
import warnings
from contextlib import contextmanager
from typing import Any, Iterator, Mapping

import numpy as np
import torch

from meadow.trainer.inputs import Inputs
from meadow.trainer.pytorch.layout import map_tensors

# Operations that leave values as they are, or within their range.
KEEPS_VALUES = re.compile(
    "Alias|Clamp|Clone|CopyBackwards|Expand|Permute|Reshape|Select|Slice|Squeeze|T$|ToCopy|Transpose|Unsafe|Unsqueeze|View"
)
# These keep probabilities between 0 and 1.
KEEPS_RANGE = re.compile(KEEPS_VALUES.pattern + "|Amax|Amin|Cat|Flip|Max|Mean|Median|Min|.*Pool|Stack|Upsample")
SQUASHING = ("Sigmoid", "Hardsigmoid", "Softmax")


class Trial:
    def __init__(self, network: Any, inputs: Inputs, schema: Mapping[str, Any]) -> None:
        """Make a batch of zeros and ones, which any model takes. Its size is no other axis's, so none can mix."""
        self.network, self.device = network, network.device
        forms = [*inputs.forms, schema, *(schema.get("targets") or ())]
        sizes = {size for form in forms for key in ("shape", "output_shape") for size in form.get(key) or ()}
        self.count = next(count for count in range(3, 100) if count not in sizes)
        random = np.random.RandomState(0)
        batch = [random.randint(2, size=(self.count, *form["shape"])).astype("float32") for form in inputs.forms]
        self.x = network.tensors(inputs.arranged(batch))

    def outputs(self, training: bool = False, seed: int = 0) -> Any:
        """Return the module's own outputs, with the operations that made them."""
        with self.undisturbed(training, seed):
            return self.network.own_outputs(map_tensors(torch.clone, self.x))

    @contextmanager
    def undisturbed(self, training: bool, seed: int = 0) -> Iterator[None]:
        """Put the module into a mode, and afterwards restore its modes, its buffers and the random numbers."""
        modes = [(each, each.training) for each in self.network.modules()]
        gpus = [self.device] if self.device.type == "cuda" else []
        with self.network.keeping_buffers(), torch.random.fork_rng(gpus), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            (torch if gpus else torch.default_generator).manual_seed(seed)
            self.network.train(training)
            try:
                with torch.enable_grad():
                    yield
            finally:
                for each, mode in modes:
                    each.training = mode


def last_operation(output: Any) -> str:
    """Return the last operation that changes the output's values, such as Sigmoid, or "" if there is no single one."""
    return _last_change(output.grad_fn)


def follows_squashing(output: Any, keeping_range: bool = False) -> bool:
    """Whether every weight reaches the output through a sigmoid or softmax, which may be pooled or rescaled."""
    waiting, seen = [output.grad_fn], set()
    while waiting:
        node = waiting.pop()
        name = _name_of(node)
        if node in seen or name in SQUASHING:
            continue
        if node is None or name == "AccumulateGrad" or (keeping_range and not KEEPS_RANGE.match(name)):
            return False
        seen.add(node)
        waiting += [earlier for earlier, _ in node.next_functions if earlier is not None]
    return True


def _name_of(node: Any) -> str:
    return re.sub(r"Backward\d*$", "", type(node).__name__)


def _last_change(node: Any) -> str:
    if node is None:
        return ""
    name = _name_of(node)
    if name in ("Cat", "Stack"):
        found = {_last_change(earlier) for earlier, _ in node.next_functions}
        return found.pop() if len(found) == 1 else ""
    return _last_change(node.next_functions[0][0]) if KEEPS_VALUES.match(name) else name

"""Takes a learner's real steps on made-up examples, and undoes them."""

import random
import warnings
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, Callable, Dict, Iterator, List, Optional, Sequence

import numpy as np
import torch

from meadow.trainer.front.base import rows_of
from meadow.trainer.pytorch.layout import map_tensors
from meadow.trainer.pytorch.network import size_of
from meadow.trainer.pytorch.private.snapshot import Holder, Snapshot, holders_of

if TYPE_CHECKING:
    from meadow.trainer.pytorch.learner import Learner

# The examples of two batches. The one that they share is first in the small batch, and last in the large one.
SMALL, LARGE = [0, 1], [2, 3, 0]


class TrialSteps:
    def __init__(self, learner: "Learner") -> None:
        self._learner, schema = learner, learner.definition["schema"]
        generator, arrays = np.random.RandomState(0), []
        for at, form in enumerate(learner.inputs.forms):
            # From 0 to 1, with many of exactly 1, so that an embedding takes them and sees a difference.
            values = np.stack([generator.uniform(0, top, form["shape"]) for top in (2, 1.2, 5, 1.6)]).clip(0, 1)
            arrays.append((values * 255).round() if _takes_raw_pixels(schema, at) else values)
        self._examples = learner.inputs.arranged([each.astype("float32") for each in arrays])

    def examples(self, rows: Sequence[int]) -> Any:
        """Return a new batch, as the encoder would."""
        return rows_of(self._examples, list(rows))

    def inputs(self, rows: Sequence[int]) -> Any:
        """Return a new batch, as the user's code would get it."""
        return self._learner.network.inputs_of(self.examples(rows))

    def train(self, x: Any, seed: int = 0, watch: Callable[[str, Any], None] = lambda *_: None) -> List[float]:
        """Take one step, and return its figures. `watch` gets each gradient with its parameter's name."""
        steps = self._learner.steps
        self._learner.seed(seed)
        with ExitStack() as stack:
            for name, each in self._learner.model.named_parameters():
                if each.requires_grad:
                    stack.callback(each.register_hook(partial(watch, name)).remove)
            steps.start_round(0, None, 0)
            stack.callback(steps.end_round)
            return list(steps.train([(x, self._targets(x))], is_full=False)["metrics"].values())

    def evaluate(self, x: Any) -> List[float]:
        self._learner.seed(0)
        return list(self._learner.steps.evaluate([(x, self._targets(x))])["metrics"].values())

    @contextmanager
    def undone(self) -> Iterator[None]:
        """Undo what the block does to the module and to the random numbers."""
        learner, device = self._learner, self._learner.network.device
        restore, learnt = restorer(learner), dict(vars(learner.steps))
        python, numpy = random.getstate(), np.random.get_state()
        try:
            with torch.random.fork_rng([device] if device.type == "cuda" else []), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                yield
        finally:
            restore()
            vars(learner.steps).update(learnt)  # such as whether a step has run
            random.setstate(python)
            np.random.set_state(numpy)

    def _targets(self, x: Any) -> Any:
        return map_tensors(lambda each: each[[0] * size_of(x)], self._learner.encoder.blank_batch()[1], np.ndarray)


def restorer(learner: "Learner") -> Callable[[], None]:
    """Return a function that puts back the weights that are not frozen, and the attributes and variables."""
    holders = python_holders(learner)
    snapshot, weights = Snapshot(holders), learner.weights.flat()
    contents = [_restorer_of(each) for one in holders for name, each in one.values.items() if name[0] != "_"]

    def restore() -> None:
        snapshot.restore()
        for each in filter(None, contents):
            each()
        learner.weights.set_flat(weights)

    return restore


def python_holders(learner: "Learner") -> List[Holder]:
    """Return where the user's code keeps values that are no weights: in attributes, and in task.py's variables."""
    attributes = [each for each in holders_of(learner.model) if each.kind == "attribute"]
    return [*attributes, Holder(learner.task.top_level(), "", learner.definition["model"], "variable")]


def _restorer_of(value: Any) -> Optional[Callable[[], Any]]:
    """Return a function that puts back the content of a list or dictionary, or the state of a generator."""
    if type(value) is list:
        return partial(value.__setitem__, slice(None), list(value))
    if type(value) is dict:
        return partial(_refill, value, dict(value))
    if isinstance(value, (torch.Generator, np.random.RandomState)):
        return partial(value.set_state, value.get_state())
    if isinstance(value, np.random.Generator):
        return partial(setattr, value.bit_generator, "state", value.bit_generator.state)
    return partial(value.setstate, value.getstate()) if type(value) is random.Random else None


def _refill(dictionary: Dict[Any, Any], content: Dict[Any, Any]) -> None:
    dictionary.clear()
    dictionary.update(content)


def _takes_raw_pixels(schema: Dict[str, Any], at: int) -> bool:
    if schema.get("from_dataset"):
        form = schema["from_dataset"]["inputs"][at]
        return bool(form["dtype"] == "uint8" and len(form["shape"]) > 1)
    return bool(at in schema["scaled_by_model"] and schema.get("eight_bit_images"))

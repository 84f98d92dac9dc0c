"""The model that is being exported, in any framework, as plain functions of a list of arrays."""

import re
from abc import ABC, abstractmethod
from typing import Any, Callable, Dict, List, NamedTuple, Optional, Tuple

import numpy as np

from meadow.export.runtimes import AT_ONCE, shaped
from meadow.trainer.inputs import Inputs, input_scale

PROBED = 4  # examples


class BaseGraph(NamedTuple):
    """A model as a function of tensors, which is what a converter takes."""

    function: Callable[[List[Any]], List[Any]]
    inputs: List[Dict[str, Any]]  # each input's name and shape
    scale: Optional[Tuple[Any, Any]] = None  # a table's mean and deviation, for the converter to put in front
    free_shape: Optional[List[Optional[int]]] = None  # the only input's shape, if the model takes several sizes
    threshold: Optional[float] = None  # with one, `function` reconstructs its input, and the graph scores the error
    units: Optional[Dict[int, Tuple[Any, Any]]] = None  # by an output's place, a factor and an offset to apply to it
    output_names: Optional[List[str]] = None  # where there are several outputs
    takes_sound: bool = False

    def scaled(self, arrays: List[Any]) -> List[Any]:
        return arrays if self.scale is None else [(arrays[0] - self.scale[0]) / self.scale[1]]


class BaseSource(ABC):
    graph: BaseGraph
    inputs: Inputs
    schema: Dict[str, Any]
    at_once = AT_ONCE
    needs_single_examples = False  # known without trying the model on a batch

    @abstractmethod
    def own_outputs(self, tensors: List[Any]) -> List[Any]:
        """Return the model's outputs for scaled inputs, in the order of the schema's targets."""

    @abstractmethod
    def vocabulary(self, place: int) -> Optional[int]:
        """Return the vocabulary size of the embedding that an input goes straight into, or None."""

    def own_classes(self) -> List[str]:
        """Return the names of the user's classes and functions that a file in the framework's format refers to."""
        return []

    def shaped(self, arrays: List[Any]) -> List[Any]:
        return [shaped(array, each["shape"]) for array, each in zip(arrays, self.graph.inputs)]

    def predict(self, arrays: List[Any]) -> Any:
        return self.predict_all(arrays)[0]

    def predict_all(self, arrays: List[Any]) -> List[Any]:
        """Return what an export must give, from the framework and NumPy, with nothing traced or converted."""
        arrays = self.graph.scaled(self.shaped(arrays))
        self.at_once = 1 if self.needs_single_examples or self._mixes_examples(arrays) else AT_ONCE
        outputs = self._in_batches(arrays, self.at_once)
        if self.graph.threshold is None:
            return outputs
        errors = outputs[0].reshape(len(arrays[0]), -1).astype(float) - arrays[0].reshape(len(arrays[0]), -1)
        score = np.square(errors).mean(1, keepdims=True)
        return [score.astype(np.float32), (score > self.graph.threshold).astype(np.float32)]

    def _mixes_examples(self, arrays: List[Any]) -> bool:
        """Whether an example's output depends on the others in its batch. A board predicts one example at a time."""
        some = [each[:PROBED] for each in arrays]
        return not all(
            np.allclose(together, alone, 0, 1e-4 * np.abs(np.nan_to_num(alone)).max(initial=1), equal_nan=True)
            for together, alone in zip(self._in_batches(some, PROBED), self._in_batches(some, 1))
        )

    def _in_batches(self, arrays: List[Any], size: int) -> List[Any]:
        batches = ([each[start : start + size] for each in arrays] for start in range(0, len(arrays[0]), size))
        outputs = [[np.asarray(each, np.float32) for each in self.own_outputs(batch)] for batch in batches]
        return [np.concatenate(pieces) for pieces in zip(*outputs)]


def describe_inputs(inputs: Inputs) -> List[Dict[str, Any]]:
    """Return each input's name and shape in an export."""
    names = _identifiers([form["name"] or "input" for form in inputs.forms])
    return [{"name": name, "shape": list(form["shape"])} for name, form in zip(names, inputs.forms)]


def scale_of(schema: Dict[str, Any], shape: List[int]) -> Optional[Tuple[Any, Any]]:
    """Return the mean and deviation that an export applies to its input of this `shape`, if it applies any."""
    pair = input_scale(schema)
    if not pair:
        return None
    mean, deviation = (np.broadcast_to(each, schema["input_shape"]).reshape(shape) for each in pair)
    return mean.astype(np.float32), deviation.astype(np.float32)


def output_names(schema: Dict[str, Any], count: int, threshold: Optional[float]) -> Optional[List[str]]:
    """Return the names of an export's outputs, if it has several. The model itself has `count`."""
    if threshold is not None:
        return ["score", "anomaly"]
    return [target["name"] for target in schema["targets"]] if count > 1 else None


def _identifiers(names: List[str]) -> List[str]:
    """Return the names if every format keeps them as they are, and otherwise input_0, input_1 and so on."""
    is_plain = all(re.fullmatch("[a-z][a-z0-9_]*", name) for name in names)
    return names if is_plain else [f"input_{place}" for place in range(len(names))]

"""Predicts with a run's model on ONNX Runtime, as a device would, or on PyTorch if it has no faithful export."""

from typing import Any, List, Optional

from meadow.export.parity import TOLERANCES
from meadow.export.pytorch.conversion import convert, excess_of
from meadow.export.pytorch.source_model import SourceModel
from meadow.export.runtimes import OnnxModel
from meadow.trainer.errors import Refusal


class Prediction:
    def __init__(self, subject: SourceModel, examples: List[Any]) -> None:
        self.subject = subject
        self.notes: List[str] = []
        self._model: Optional[OnnxModel] = None
        try:
            self._model = OnnxModel(convert(subject, subject.shaped(examples)).content, subject.graph.inputs)
        except Refusal as refusal:
            self._give_up(str(refusal))

    def predict_all(self, arrays: List[Any]) -> List[Any]:
        """Return every output. No export was checked on these examples, so each batch is compared with PyTorch."""
        expected = self.subject.predict_all(arrays)
        if self._model is None:
            return expected
        self._model.at_once = min(self._model.at_once, self.subject.at_once)
        found = self._model.predict_all(arrays)
        if excess_of(self.subject, found, expected, TOLERANCES[None]) <= 1:
            return found
        if all((each == each).all() for each in expected):  # NaN matches nothing, and is no fault of the export
            self._give_up(f"on {self._model.runtime} the model gives other outputs")
        return expected

    def _give_up(self, reason: str) -> None:
        self._model = None
        self.notes.append(f"Warning: PyTorch made these predictions in place of ONNX Runtime, since {reason}")

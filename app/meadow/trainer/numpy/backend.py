"""The trainer's backend for a board with no framework. It trains the light model that the server has made.

A definition names that model's two files: `light` is its description, and `front` its frozen front, if it has one.
"""

from typing import Any, Dict, List, Optional, Sequence

import numpy as np

from meadow.trainer.backend import Backend
from meadow.trainer.errors import Refusal
from meadow.trainer.numpy.description import read_description
from meadow.trainer.numpy.learner import Learner, needs_framework


class NumPyBackend(Backend):
    name = "numpy"

    def versions(self) -> Dict[str, str]:
        return {"numpy": np.__version__, "tensorflow": ""}

    def configure_gpus(self, **options: Any) -> List[str]:
        return []

    def describe_gpus(self) -> List[Dict[str, Any]]:
        return []

    def seed(self, seed: int) -> None:
        """Do nothing, since a round makes its own generators."""

    def import_code(self, folder: str, file: str) -> None:
        raise needs_framework("run load_data")

    def read_datasets(self, loaded: Any, place: str) -> Any:
        raise needs_framework("run load_data")

    def describe_saved(self, path: str, has_loss_setting: bool) -> Dict[str, Any]:
        raise needs_framework("read a saved model")

    def input_shape(self, definition: Dict[str, Any]) -> List[Optional[int]]:
        raise needs_framework("build the model")

    def initial_learner(
        self, definition: Dict[str, Any], start: Optional[str], saved: Optional[str], earlier: Optional[Dict[str, Any]]
    ) -> Learner:
        raise needs_framework("build the model")

    def build_learner(self, definition: Dict[str, Any], gpus: Sequence[str]) -> Learner:
        description = read_description(definition["light"])
        if description["front"] and not definition.get("front"):
            raise Refusal("the model's frozen layers did not come with its description", "Resume the run.")
        return Learner(definition, description, definition["front"] if description["front"] else None)

    def may_quote_data(self, error: BaseException) -> bool:
        return True  # NumPy's errors can quote a label

"""The trainer's backend for PyTorch, from version 1.9 on."""

import traceback
from typing import Any, Dict, List, Optional, Sequence

import torch

from meadow.trainer.backend import Backend, BaseLearner
from meadow.trainer.errors import Refusal
from meadow.trainer.pytorch.datasets import read_datasets
from meadow.trainer.pytorch.gpu import configure_gpus, describe_gpus, is_machine_error
from meadow.trainer.pytorch.learner import Learner
from meadow.trainer.pytorch.resizing import grow
from meadow.trainer.pytorch.start_weights import load_start
from meadow.trainer.pytorch.task import import_user_code
from meadow.trainer.pytorch.tuning import Tuner
from meadow.trainer.resizing import has_grown


class PyTorchBackend(Backend):
    name = "pytorch"

    def __init__(self) -> None:
        self._devices: List[str] = []
        self._memory_mb: Optional[int] = None

    def versions(self) -> Dict[str, str]:
        return {"pytorch": str(torch.__version__)}

    def configure_gpus(self, **options: Any) -> List[str]:
        self._memory_mb = options["memory_mb"]
        self._devices = configure_gpus(torch.cuda, options["gpu"], self._memory_mb, options.get("gpus"))
        if self._devices:
            torch.backends.cudnn.deterministic = True  # so that a round can be repeated
        return self._devices

    def describe_gpus(self) -> List[Dict[str, Any]]:
        return describe_gpus(torch.cuda, self._devices, self._memory_mb)

    def seed(self, seed: int) -> None:
        torch.manual_seed(seed)

    def import_code(self, folder: str, file: str) -> None:
        import_user_code(folder, file)

    def read_datasets(self, loaded: Any, place: str) -> Any:
        return read_datasets(loaded, place)

    def describe_saved(self, path: str, has_loss_setting: bool) -> Dict[str, Any]:
        hint = "Give training.model a task.py whose build_model returns the module, and its weights to --from."
        raise Refusal("PyTorch cannot build a model from a saved file", hint)

    def input_shape(self, definition: Dict[str, Any]) -> List[Optional[int]]:
        return []  # a module states none

    def initial_learner(
        self, definition: Dict[str, Any], start: Optional[str], saved: Optional[str], earlier: Optional[Dict[str, Any]]
    ) -> Learner:
        # On the GPU if there is one, since the user's code may move its own tensors there.
        learner = Learner(definition, self._devices[:1], fetches=True)
        learner.optimizers.describe()
        if start is not None and earlier and has_grown(earlier, definition["schema"]):
            before = Learner(dict(definition, schema=earlier), self._devices[:1])
            load_start(before, start)
            grow(before, learner)
        elif start is not None:
            load_start(learner, start)
        return learner

    def build_learner(self, definition: Dict[str, Any], gpus: Sequence[str]) -> Learner:
        return Learner(definition, gpus)

    def may_quote_data(self, error: BaseException) -> bool:
        """Any error may, since PyTorch runs the user's code on real values. Building the model sees none."""
        frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
        if any(frame.f_code is PyTorchBackend.build_learner.__code__ for frame in frames):
            return False
        return not is_machine_error(error)

    def tuner(self, learner: BaseLearner) -> Tuner:
        return Tuner(learner)

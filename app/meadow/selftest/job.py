"""The self-test's job, which the server and each device train alike. Its files lie in one temporary folder."""

import json
import shutil
from pathlib import Path
from typing import Any

from meadow.data.dataset import Dataset
from meadow.data.options import Reading
from meadow.data.prepare import prepare
from meadow.frameworks import PYTORCH, TENSORFLOW
from meadow.process.trainer import FIRST_STEP_LIMIT, Trainer
from meadow.settings import Training
from meadow.trainer.wire import Packet

# Plain SGD, since Adam's arithmetic differs between versions of Keras.
SETTINGS = Training.model_validate({"model": "task.py", "optimizer": "sgd", "learning_rate": 0.1})
EXAMPLES = 64  # all in one batch, so that their order does not matter
STEPS = 10
TASKS: dict[str, str] = {TENSORFLOW: "task.py", PYTORCH: "pytorch_task.py"}


class Job:
    def __init__(self, folder: Path, framework: str = TENSORFLOW, light: bool = False) -> None:
        """In a `light` job, for devices with that role, the model's convolutions are frozen."""
        self.folder, self.framework, self.is_light = folder, framework, light
        self.settings = SETTINGS.overridden({"framework": framework})
        self.data = folder / "sample-data.npz"
        self.stored_definition = folder / "definition.json"
        self.frozen = folder / "frozen.npz"
        self.initial = folder / "initial.weights"
        self.expected = folder / "expected.weights"  # the server's, after training
        self.export = folder / "export"
        self.description, self.front = folder / "light.json", folder / "front"  # of the light model

    def dataset(self) -> Dataset:
        return prepare(self.data, self.folder / "decoded", Reading())

    def with_files(self, definition: dict[str, Any]) -> dict[str, Any]:
        """Return the definition with this machine's paths."""
        (code := self.folder / "code").mkdir(exist_ok=True)
        shutil.copy(Path(__file__).with_name(TASKS[self.framework]), code / SETTINGS.model)
        if self.is_light:
            with (code / SETTINGS.model).open("a") as task:
                task.write("\nFROZEN_FRONT = True\n")
        return definition | {"code": str(code), "frozen": str(self.frozen)}

    def train(self, trainer: Trainer, steps: int = STEPS, xla: bool = False) -> Packet:
        """Train from the initial weights."""
        definition = self.with_files(json.loads(self.stored_definition.read_bytes())) | {"xla": xla}
        if trainer.framework not in TASKS:
            definition |= {"code": None, "frozen": None, "light": str(self.description), "front": str(self.front)}
        return trainer.ask(
            "train",
            FIRST_STEP_LIMIT,
            self.initial.read_bytes(),
            definition=definition,
            data=self.dataset().files("train"),
            epochs=steps,
            batch_size=EXAMPLES,
            learning_rate=None,
            seed=0,
        )

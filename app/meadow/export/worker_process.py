"""The parent's side of the process in which a framework converts and runs models."""

import io
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from meadow.data.arrays import Array
from meadow.errors import MeadowError
from meadow.frameworks import FRAMEWORKS, PYTORCH, TENSORFLOW
from meadow.process.children import supervised_command
from meadow.process.trainer import CPU_ONLY, PREPARE_LIMIT, Trainer
from meadow.trainer.wire import Packet

PROGRAMS: dict[str, str] = {TENSORFLOW: "meadow.export.worker:main", PYTORCH: "meadow.export.pytorch.worker:main"}


@dataclass
class Remarks:
    """What a worker has said about its predictions so far."""

    notes: list[str] = field(default_factory=list)  # for the user
    outputs: list[dict[str, Any]] = field(default_factory=list)  # as in meadow.json, where the schema does not say


class Worker(Trainer):
    """Starts and asks the child process that converts and runs models, whose own side is in a worker.py."""

    def __init__(self, log: Path | None, framework: str = TENSORFLOW) -> None:
        super().__init__(CPU_ONLY, log, supervised_command(PROGRAMS[framework]), framework)
        self.remarks = Remarks()

    def request(self, op: str, weights: bytes | None = None, **arguments: Any) -> Packet:
        late = MeadowError(f"converting or running the model took over {PREPARE_LIMIT:g} s", "Try again.", "late")
        try:
            return self.ask(op, PREPARE_LIMIT, weights, late, **arguments)
        except MeadowError as error:
            if error.code not in ("trainer_died", "trainer_error"):
                raise
            problem = error.message.replace("the trainer", FRAMEWORKS[self.framework].title, 1)
            raise MeadowError(problem, f"{self._log or 'The log'} has the details.", "export_failed") from None

    def predict(self, op: str, arrays: list[Array], weights: bytes | None = None, **arguments: Any) -> Array:
        return self.predict_all(op, arrays, weights, **arguments)[0]

    def predict_all(self, op: str, arrays: list[Array], weights: bytes | None = None, **arguments: Any) -> list[Array]:
        with TemporaryDirectory(prefix="meadow-predict-") as scratch:
            np.savez(file := Path(scratch, "inputs.npz"), *arrays)
            reply = self.request(op, weights, inputs=str(file), **arguments)
        self.remarks.notes, self.remarks.outputs = (reply.header.get(key) or [] for key in ("notes", "outputs"))
        with np.load(io.BytesIO(reply.blobs["npz"])) as outputs:
            return list(outputs.values())

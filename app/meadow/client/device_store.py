"""What a device keeps of a run beyond a restart, by the run's id and the device's name.

```
RUN/NAME/personal.npz   the personal weights, if the device chose them
RUN/.model/             what builds the run's model, so that the device can convert its own later
```
"""

import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from meadow import formats
from meadow.errors import InputError
from meadow.files import replacing, sync_tree

KEPT_RUNS = 10
MODEL = ".model"
PERSONAL = "personal.npz"


@dataclass(frozen=True)
class DeviceStore:
    folder: Path
    of_one_run: bool = False  # the store lies in that run's folder, which has the model already. It has no RUN level

    def save_personal(self, run: str, device: str, number: int, weights: bytes, model: Mapping[str, Path]) -> None:
        """Store the weights that were tuned from round `number`. `model` has the model's files and folders by name."""
        path = self._of_run(run) / _plain(device) / PERSONAL
        path.parent.mkdir(parents=True, exist_ok=True)
        if not self.of_one_run:
            self._save_model(self._of_run(run) / MODEL, model)
            self._drop_old_runs(keep=run)
        with replacing(path) as draft:
            np.savez(draft, format=formats.DEVICE_STATE, round=number, weights=np.frombuffer(weights, "<f4"))

    def discard_personal(self, run: str, device: str) -> None:
        (self._of_run(run) / _plain(device) / PERSONAL).unlink(missing_ok=True)

    def _of_run(self, run: str) -> Path:
        return self.folder if self.of_one_run else self.folder / _plain(run)

    @staticmethod
    def _save_model(folder: Path, model: Mapping[str, Path]) -> None:
        folder.mkdir(exist_ok=True)
        for name, source in model.items():
            if source.is_dir():
                shutil.copytree(source, folder / name, dirs_exist_ok=True)
            else:
                shutil.copyfile(source, folder / name)
        sync_tree(folder)

    def _drop_old_runs(self, keep: str) -> None:
        """Delete all but the newest runs. Their ids start with the date, and a board's own clock may be wrong."""
        for old in sorted(self.folder.iterdir(), key=lambda run: (run.name == keep, run.name))[:-KEPT_RUNS]:
            shutil.rmtree(old, ignore_errors=True)


def _plain(name: str) -> str:
    if not re.fullmatch(r"\w[\w.-]*", name):
        raise InputError(f"{name!r} cannot name a folder on the device", "Use letters, digits, '-', '_' and '.'.")
    return name

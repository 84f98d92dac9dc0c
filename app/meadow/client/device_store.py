"""What a device keeps of a run beyond a restart, by the run's id and the device's name.

```
RUN/NAME/personal.npz           the personal weights, if the device chose them
RUN/NAME/personal-round-N.npz   earlier ones, of a published model whose run was resumed
RUN/NAME/choice.json            what the device chose and why, where the server is not told
RUN/.private                    marks that nothing may be said of the run's personal weights
RUN/.model/                     what builds the run's model, so that the device can convert its own later
```
"""

import json
import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from meadow import formats
from meadow.errors import InputError
from meadow.export.personal_weights import CHOICE, PRIVATE, read_personal_weights, set_aside_path
from meadow.files import replacing, sync, sync_tree, write_json
from meadow.trainer.errors import Refusal

KEPT_RUNS = 10
MODEL = ".model"
PERSONAL = "personal.npz"


@dataclass(frozen=True)
class DeviceStore:
    folder: Path
    of_one_run: bool = False  # the store lies in that run's folder, which has the model already. It has no RUN level
    models: Path | None = None  # the models folder. The personal weights of its versions are never deleted

    def personal_path(self, run: str, device: str) -> Path:
        """Return the path to give to `read_personal_weights`."""
        return self._of_run(run) / _plain(device) / PERSONAL

    def save_personal(self, run: str, device: str, number: int, weights: bytes, model: Mapping[str, Path]) -> None:
        """Store the weights that were tuned from round `number`. `model` has the model's files and folders by name."""
        path = self.personal_path(run, device)
        path.parent.mkdir(parents=True, exist_ok=True)
        if not self.of_one_run:
            self._save_model(self._of_run(run) / MODEL, model)
            self._drop_old_runs(keep=run)
        with replacing(path) as draft:
            np.savez(draft, format=formats.DEVICE_STATE, round=number, weights=np.frombuffer(weights, "<f4"))

    def save_choice(self, run: str, device: str, choice: dict[str, object]) -> Path:
        (path := self.personal_path(run, device).with_name(CHOICE)).parent.mkdir(parents=True, exist_ok=True)
        write_json(path, choice)
        if not self.of_one_run:
            self._drop_old_runs(keep=run)
        return path

    def mark_private(self, run: str) -> None:
        self._of_run(run).mkdir(parents=True, exist_ok=True)
        (self._of_run(run) / PRIVATE).touch()  # with no draft, since the devices of one machine share the folder
        sync(self._of_run(run))

    def is_private(self, run: str) -> bool:
        return (self._of_run(run) / PRIVATE).exists()

    def discard_personal(self, run: str, device: str) -> None:
        path = self.personal_path(run, device)
        path.with_name(CHOICE).unlink(missing_ok=True)
        for number in self._published().get(run, ()):
            if not (aside := set_aside_path(path, number)).exists():
                with suppress(Refusal):
                    read_personal_weights(path, number)
                    path.replace(aside)
        path.unlink(missing_ok=True)

    def _published(self) -> dict[str, set[int]]:
        """Return, by run, the rounds whose personal models the device serves or can go back to."""
        rounds: dict[str, set[int]] = {}
        for manifest in self.models.glob("*/meadow.json") if self.models else ():
            with suppress(OSError, ValueError, KeyError, TypeError):  # it may be deleted meanwhile, or be the user's
                if (facts := json.loads(manifest.read_bytes()))["personal"]:
                    rounds.setdefault(facts["run"], set()).add(int(facts["round"]))
        return rounds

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
        """Delete all but the newest and the published runs. Ids start with the date: a board's clock may be wrong."""
        published = self._published()
        for old in sorted(self.folder.iterdir(), key=lambda run: (run.name == keep, run.name))[:-KEPT_RUNS]:
            if old.name not in published:
                shutil.rmtree(old, ignore_errors=True)


def _plain(name: str) -> str:
    if not re.fullmatch(r"\w[\w.-]*", name):
        raise InputError(f"{name!r} cannot name a folder on the device", "Use letters, digits, '-', '_' and '.'.")
    return name

"""Readies a one-machine run's data: decodes it, tries the model on it, and gives each device its share."""

from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from fleet.local.job import data_path
from meadow.data.description import describe
from meadow.data.partition import divide
from meadow.data.prepare import prepare
from meadow.data.schema import merge
from meadow.server.definition import initialise, model_file
from meadow.server.run_folder import RunFolder
from meadow.trainer_process import CPU_ONLY, Trainer
from meadow.user_code import read_user_code


def device_names(run: RunFolder) -> list[str]:
    return [f"device-{number}" for number in range(1, run.read()["local"]["devices"] + 1)]


def share_out(run: RunFolder, folder: Path, meanwhile: Callable[[], None]) -> None:
    """Each device's share becomes `folder/NAME`. `meanwhile` is called while TensorFlow loads."""
    settings, is_new = run.settings(), not run.initial.exists()
    with closing(Trainer(CPU_ONLY, run.logs / "check.log")) as trainer:
        if is_new:
            trainer.start()
        file, loader = model_file(run, settings), None
        if file and read_user_code(file).loads_data:
            loader = trainer.loader(file, settings.seed, run.read()["id"])
        whole = prepare(data_path(settings.data), folder / "decoded", settings.holdout, settings.seed, loader)
        divide(whole, [folder / name for name in device_names(run)], settings.seed)
        schema = merge({settings.data: describe(whole, settings.target)}, settings)
        meanwhile()
        if is_new:
            # The server would find a mistake too, but only after every device had loaded TensorFlow.
            initialise(trainer, run, settings, schema)

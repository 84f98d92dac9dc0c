"""Decodes a one-machine run's data, and gives each device its share."""

from pathlib import Path

from fleet.local.job import data_path
from meadow.data.partition import divide
from meadow.data.prepare import prepare
from meadow.server.run_folder import RunFolder
from meadow.settings import BUILT_IN_MODELS
from meadow.trainer_process import CPU_ONLY, Trainer
from meadow.user_code import read_user_code


def device_names(run: RunFolder) -> list[str]:
    return [f"device-{number}" for number in range(1, run.read()["local"]["devices"] + 1)]


def share_out(run: RunFolder, folder: Path) -> None:
    """Each device's share becomes `folder/NAME`."""
    settings = run.settings()
    model_file = run.code / Path(settings.model).name
    trainer, loader = Trainer(CPU_ONLY, run.logs / "load_data.log"), None
    if settings.model not in BUILT_IN_MODELS and read_user_code(model_file).loads_data:
        loader = trainer.loader(model_file, settings.seed, run.read()["id"])
    try:
        whole = prepare(data_path(settings.data), folder / "decoded", settings.holdout, settings.seed, loader)
    finally:
        trainer.stop()
    divide(whole, [folder / name for name in device_names(run)], settings.seed)

"""A model's definition: all that a trainer needs to build and compile it."""

from pathlib import Path
from typing import Any

from meadow.data.schema import Schema
from meadow.seeds import derive_seed
from meadow.server.run_folder import RunFolder
from meadow.settings import BUILT_IN_MODELS, Training, value_in_round
from meadow.trainer.wire import Packet
from meadow.trainer_process import PREPARE_LIMIT, Trainer


def model_file(run: RunFolder, settings: Training) -> Path | None:
    """The run's copy of the user's model file."""
    return None if settings.model in BUILT_IN_MODELS else run.code / Path(settings.model).name


def shared_definition(settings: Training, schema: Schema) -> dict[str, Any]:
    """The part that is the same on every machine."""
    return {
        "model": Path(settings.model).name,
        "schema": schema.model_dump(),
        "loss": settings.loss,
        "metrics": settings.metrics,
        "optimizer": settings.optimizer and settings.optimizer.model_dump(),
        "learning_rate": value_in_round(settings.learning_rate, 1),
        "xla": settings.xla,
    }


def server_definition(run: RunFolder, settings: Training, schema: Schema) -> dict[str, Any]:
    code = str(run.code) if model_file(run, settings) else None
    return shared_definition(settings, schema) | {"code": code, "frozen": str(run.frozen)}


def initialise(trainer: Trainer, run: RunFolder, settings: Training, schema: Schema) -> Packet:
    """Builds the model and returns its first weights. Raises MeadowError if it does not fit the data."""
    return trainer.ask(
        "initialise",
        PREPARE_LIMIT,
        definition=server_definition(run, settings, schema),
        seed=derive_seed(settings.seed, "initial weights"),
        start=next((str(file) for file in run.inputs.glob("start.*")), None),
    )

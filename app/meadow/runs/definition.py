"""A model's definition: all that a trainer needs to build and compile it."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

from meadow.data.image_shape import propose_shape, settle_shape
from meadow.data.readers.images import Shape
from meadow.data.schema import Schema
from meadow.errors import MeadowError
from meadow.files import write_bytes
from meadow.frameworks import as_argument
from meadow.process.trainer import PREPARE_LIMIT, Trainer
from meadow.runs.folder import RunFolder
from meadow.runs.origin import earlier_of
from meadow.runs.suited_model import suited_model
from meadow.seeds import derive_seed
from meadow.settings import AUTO, BUILT_IN_MODELS, SAVED_MODELS, Training
from meadow.trainer.wire import Packet


def model_file(run: RunFolder, settings: Training) -> Path | None:
    """Return the run's copy of the user's Python file, if the model is one."""
    return run.code / Path(settings.model).name if settings.model.endswith(".py") else None


def saved_model(run: RunFolder, settings: Training) -> Path | None:
    """Return the run's copy of the user's .keras or JSON file, if the model is one."""
    return run.saved_model / Path(settings.model).name if settings.model.endswith(SAVED_MODELS) else None


def shared_definition(settings: Training, schema: Schema) -> dict[str, Any]:
    """Return the part of the definition that is the same on every machine."""
    return {
        "model": suited_model(schema, settings.framework) if settings.model == AUTO else Path(settings.model).name,
        "schema": schema.model_dump(),
        "loss": settings.loss,
        "metrics": settings.metrics,
        "optimizer": settings.optimizer.model_dump() if settings.optimizer else _private_optimizer(settings, schema),
        "learning_rate": settings.first_learning_rate,
        "xla": settings.xla,
        **({"privacy": True} if settings.privacy else {}),
    } | as_argument(settings.framework)


def describe_saved_model(trainer: Trainer, run: RunFolder, settings: Training) -> None:
    path = str(saved_model(run, settings))
    described = trainer.ask("blueprint", PREPARE_LIMIT, path=path, has_loss_setting=bool(settings.loss))
    write_bytes(run.blueprint, described.blobs["blueprint"])


def _private_optimizer(settings: Training, schema: Schema) -> dict[str, str] | None:
    """Return SGD for a private logistic classifier, where it beats Adam. A given rate is meant for Adam."""
    is_logistic = settings.model == "logistic" and schema.classes
    return {"name": "sgd"} if settings.privacy and is_logistic and settings.learning_rate is None else None


def server_definition(trainer: Trainer, run: RunFolder, settings: Training, schema: Schema) -> dict[str, Any]:
    if (saved := saved_model(run, settings)) and not run.blueprint.exists():
        describe_saved_model(trainer, run, settings)
    code = str(run.code) if model_file(run, settings) else None
    files = {"code": code, "frozen": str(run.frozen), "blueprint": saved and str(run.blueprint)}
    return shared_definition(settings, schema) | files


def initialise(trainer: Trainer, run: RunFolder, settings: Training, schema: Schema) -> Packet:
    """Build the model and return its first weights. Raise MeadowError if it does not fit the data."""
    saved, earlier = saved_model(run, settings), earlier_of(run)
    sizes = settings.batch_size if isinstance(settings.batch_size, dict) else {1: settings.batch_size}
    return trainer.ask(
        "initialise",
        PREPARE_LIMIT,
        definition=server_definition(trainer, run, settings, schema),
        seed=derive_seed(settings.seed, "initial weights"),
        start=next((str(file) for file in run.inputs.glob("start.*")), None),
        saved=saved and str(saved),
        alters_gradients=settings.strategy.name == "fedprox" or "full" in str(settings.batch_size),
        batch_sizes=[size for start, size in sizes.items() if start <= settings.rounds],
        earlier=earlier and earlier.data.model_dump(),
    )


def choose_image_shape(trainer: Trainer, run: RunFolder, settings: Training, stored: Collection[Shape]) -> Shape:
    """Return the shape to decode images at. A trial build with dummy classes shows whether the model fixes it."""
    shape, taken = propose_shape(settings, stored), []
    if settings.model not in BUILT_IN_MODELS:
        trial = Schema(
            input_shape=list(shape),
            eight_bit_images=True,
            divide_by=255,
            classes=["a", "b"],
            one_hot=False,
            output_shape=[2],
        )
        definition = server_definition(trainer, run, settings, trial)
        with suppress(MeadowError):  # the real build will report the error, unless the dummy classes caused it
            taken = trainer.ask("input_shape", PREPARE_LIMIT, definition=definition).header["shape"]
    return settle_shape(settings, shape, taken)

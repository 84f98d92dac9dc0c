"""Prepares a one-machine run's data: decodes it, tries the model on it, and gives each device its share."""

from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path

from fleet.config.run_request import data_path
from fleet.local.split_record import run_record
from meadow.data.dataset import Dataset
from meadow.data.description import describe
from meadow.data.partition import divide, training_users
from meadow.data.preparation import Preparation
from meadow.data.prepare import prepare_choosing_shape
from meadow.data.private.description import describe_held_out
from meadow.errors import InputError, MeadowError
from meadow.process.trainer import CPU_ONLY, Trainer
from meadow.rounds.first_schema import first_schema
from meadow.runs.definition import choose_image_shape, initialise, model_file
from meadow.runs.folder import RunFolder
from meadow.runs.history import Progress
from meadow.runs.origin import reading_of, released_examples
from meadow.runs.preparing import Preparing
from meadow.runs.secure_conflicts import require_secure_minimum
from meadow.text import printable
from meadow.user_code import read_user_code

USERS_NAMED = 30


def share_out(
    run: RunFolder, folder: Path, cache: Path, on_tick: Callable[[], None], meanwhile: Callable[[], None]
) -> None:
    """Write each device's share to `folder/NAME`. `meanwhile` is called while the framework loads."""
    settings, is_new = run.settings(), not run.initial.exists()
    with closing(Trainer(CPU_ONLY, run.logs / "check.log", framework=settings.framework)) as trainer:
        if is_new:
            trainer.start()
        whole = _decode(run, trainer, cache, on_tick)
        if (local := run.read()["local"])["devices"] is None:
            run.update(local=local | {"devices": len(training_users(whole))})
            require_secure_minimum(settings, len(run.local_devices()))
        for share in divide(whole, [folder / name for name in run.local_devices()], settings.partition, settings.seed):
            share.save()
        if is_new and settings.partition.scheme == "natural":
            _name_the_users(run, whole)
        if is_new:
            _try_the_model(run, trainer, whole, on_tick, meanwhile)
        else:
            meanwhile()


def _name_the_users(run: RunFolder, whole: Dataset) -> None:
    """Say which device is which user, if each has its own. `--device` and the report go by the devices' names."""
    devices, users = run.local_devices(), [printable(whole.users[index]) for index in training_users(whole)]
    if 1 < len(users) == len(devices) <= USERS_NAMED:
        Progress(run).notice(", ".join(f"{device} is {user}" for device, user in zip(devices, users, strict=True)))


def _try_the_model(
    run: RunFolder, trainer: Trainer, whole: Dataset, on_tick: Callable[[], None], meanwhile: Callable[[], None]
) -> None:
    """Build the model now, to fail early.

    The server would find a mistake only after every device had loaded the framework.
    """
    settings = run.settings()
    declared, target = reading_of(run).private, settings.target
    description = describe_held_out(whole, target, declared) if declared else describe(whole, target)
    schema, notices = first_schema(run, {settings.data: description})
    meanwhile()
    try:
        initialise(trainer, run, settings, schema)
    except MeadowError:
        for notice in notices:  # a guess or a new class may be the cause
            Progress(run).notice(notice)
        on_tick()
        raise


def _decode(run: RunFolder, trainer: Trainer, cache: Path, on_tick: Callable[[], None]) -> Dataset:
    settings, progress, loader = run.settings(), Progress(run), None
    file, name, preparing = model_file(run, settings), Path(settings.data).name, Preparing(progress)
    if file and read_user_code(file).loads_data:
        loader = trainer.loader(file, settings.seed, run.read()["id"], settings.prepare_limit)
    shown = -1

    def show(done: float) -> None:
        nonlocal shown
        if shown != (shown := int(100 * done)):
            preparing.update({name: done})
            on_tick()

    choose_shape = partial(choose_image_shape, trainer, run, settings)
    path, reading = data_path(settings.data), reading_of(run)
    reading = reading.changed(released_examples=sum(released_examples(run).values()) or None)
    reading = schema.reading_again(reading) if (schema := run.frozen_schema()) else reading
    with run_record(run, path, reading.split, cache) as sides:
        work = partial(prepare_choosing_shape, path, cache, reading, choose_shape, loader, sides=sides)
        whole = Preparation(None, work, settings.prepare_limit).dataset(show)
    if lines := whole.overview.lines():
        progress.notice("\n".join(lines))
    if "both" in whole.overview.files and (own := run.read()["server_data"]) and Path(own).resolve() == path.resolve():
        if settings.privacy:
            problem = "server.data is the training data, whose exact scores would void training.privacy"
            raise InputError(problem, "Give the server data of its own, or leave server.data out.")
        progress.notice(
            "Warning: server.data is the training data, so the server's figures are too good. Give it its own"
        )
    progress.findings(name, whole.findings)
    progress.show("Starting", {})
    on_tick()
    return whole

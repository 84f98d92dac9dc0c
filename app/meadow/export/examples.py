"""Draws a seeded sample of real examples, for calibrating an export and comparing it with Keras."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from meadow.data.arrays import Array
from meadow.data.dataset import Dataset
from meadow.data.description import describe
from meadow.data.prepare import prepare
from meadow.data.schema import Schema
from meadow.errors import InputError
from meadow.export.array_files import array_files_in, kind_of
from meadow.export.unlabelled import Unlabelled, as_inputs
from meadow.process.trainer import Trainer
from meadow.runs.definition import model_file
from meadow.runs.folder import RunFolder
from meadow.runs.origin import reading_of
from meadow.trainer.batches import Examples
from meadow.trainer.inputs import Table, text_as_numbers
from meadow.user_code import read_user_code

MOST = 256
MOST_VALUES = 20_000_000  # fewer examples are taken where they are large


def real_examples(path: Path, run: RunFolder, schema: Schema, trainer: Trainer, scratch: Path) -> list[Array]:
    """Return an array for each input, as an export takes it. Only what `load_data` reads needs labels."""
    if not path.exists():
        raise InputError(f"{path} does not exist on this machine", "Give --data a file or a folder of examples.")
    settings, random = run.settings(), np.random.RandomState(0)
    count = int(np.clip(MOST_VALUES // np.prod(schema.input_shape), 8, MOST))
    reading = reading_of(run).changed(holdout=1, image_shape=schema.image_shape)
    loader = None
    if (file := model_file(run, settings)) and read_user_code(file).loads_data:
        loader = trainer.loader(file, settings.seed, "", settings.prepare_limit)
    reading = reading.changed(**schema.reading) if not run.schema.exists() else reading  # a lone model has no settings
    # Outliers are clipped even for anomalies, as in training: one wild value would set the whole range of int8.
    reader = Unlabelled(schema.model_copy(update={"anomalies": False, "from_load_data": False}), reading)
    if loader is None and (files := reader.files_in(path)):
        chosen = [files[at] for at in random.permutation(len(files))[:count]]
        return _some_of((batch.arrays for batch in reader.batches(chosen)), count, random)
    try:
        dataset = prepare(path.absolute(), scratch / "decoded", reading, loader)
    except InputError:
        if loader is None and (files := array_files_in(path) if path.is_dir() else [path] * bool(kind_of(path))):
            return _some_of((batch.arrays for batch in reader.batches(files)), count, random)
        raise
    return _from_data_set(path, dataset, schema, reading.target, count)


def _some_of(batches: Iterable[list[Array]], count: int, random: np.random.RandomState) -> list[Array]:
    """Return a random sample of `count` examples. Reservoir sampling keeps a long table from being held whole."""
    kept: list[Array] = []
    for arrays in batches:
        drawn = [random.rand(len(arrays[0])), *arrays]
        joined = [np.concatenate(pair) for pair in zip(kept, drawn, strict=True)] if kept else drawn
        kept = [each[np.argsort(joined[0])[:count]] for each in joined]
    return kept[1:]


def _from_data_set(path: Path, dataset: Dataset, schema: Schema, target: str, count: int) -> list[Array]:
    if misfit := schema.misfit(describe(dataset, target)):
        raise InputError(f"{path} does not fit the run: {misfit}", "Give --data examples like those it trained on.")
    examples = Examples(dataset.files("test" if len(dataset.parts["test"].rows) else "train"))
    stored = examples.x(np.random.RandomState(0).permutation(examples.rows)[:count])
    if examples.columns:
        stored = Table(schema.leaving_raw([0]).model_dump(), examples.columns).features(stored)
    elif stored.dtype.kind == "U":
        stored = text_as_numbers(stored, schema.model_dump())
    return as_inputs(schema, stored)

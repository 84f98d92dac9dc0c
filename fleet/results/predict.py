"""Runs a model on files. The model is an export, a run, or a run's model.keras."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from fleet.results.export import exporter_of
from fleet.results.find import find_run
from meadow import formats
from meadow.data.arrays import Array
from meadow.data.dataset import Findings
from meadow.data.options import Reading
from meadow.data.schema import Schema
from meadow.errors import InputError
from meadow.export.checkpoint_choice import choose_checkpoint, needs_saved_model
from meadow.export.exporter import Worker
from meadow.export.parity import are_probabilities
from meadow.export.runtimes import MANIFEST, open_model
from meadow.export.source_weights import MODELS, embedded_schema
from meadow.export.targets import FILES, require_packages
from meadow.export.unlabelled import Unlabelled
from meadow.runs.checkpoints import Checkpoints
from meadow.runs.folder import RunFolder
from meadow.runs.origin import reading_of
from meadow.settings import Training
from meadow.trainer.predictions import probabilities


@dataclass(frozen=True)
class Predictor:
    schema: Schema
    reading: Reading
    predict: Callable[[list[Array]], Array]


def predict_files(
    model: str,
    paths: Sequence[Path],
    config: Path | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
) -> tuple[list[dict[str, Any]], Findings]:
    """Return a prediction for each readable example, and findings about the examples that were not."""
    if decimal not in (None, "point", "comma"):
        raise InputError(f"{decimal!r} is not a decimal mark", "Give --decimal point or comma.")
    try:
        stated = {key: value for key, value in {"decimal": decimal, "encoding": encoding}.items() if value}
        Training.model_validate(stated)
    except ValueError:
        raise InputError(f"{encoding!r} is not an encoding", "Give --encoding a name such as cp1252.") from None
    with _opened(model, config) as predictor:
        reader = Unlabelled(predictor.schema, predictor.reading.changed(**stated))
        files = [file for path in paths for file in _files(path, reader)]
        try:
            answers = [(batch.places, predictor.predict(batch.arrays)) for batch in reader.batches(files)]
        except InputError as error:
            raise InputError(error.message, re.sub(r"training\.(decimal|encoding)", r"--\1", error.hint)) from None
    places = [place for some, _ in answers for place in some]
    meanings = interpret(
        np.concatenate([outputs for _, outputs in answers]), predictor.schema.classes, predictor.schema.outputs
    )
    return [{"input": place} | meaning for place, meaning in zip(places, meanings, strict=True)], reader.findings


def interpret(outputs: Array, classes: Sequence[int | str], kind: str | None = None) -> list[dict[str, Any]]:
    """Return each example's `output`, and for a classifier also its `class` and `probability`.

    `kind` is the schema's `outputs`. Without it, the outputs' range says whether they are probabilities.
    """
    meanings = [{"output": np.ma.masked_invalid(each).tolist()} for each in outputs]
    if not classes:
        return meanings
    scores = outputs.reshape(len(outputs), -1).astype(float)
    if kind == "class":  # the output is a class's number: split the probability between the two nearest
        scores = (1 - np.abs(scores.clip(0, len(classes) - 1) - np.arange(len(classes)))).clip(0)
    else:
        scores = probabilities(scores, kind == "logits" if kind else not are_probabilities(scores))
    for meaning, row in zip(meanings, scores, strict=True):
        if np.isfinite(row).all():
            best = int(row[: len(classes)].argmax())
            meaning |= {"class": classes[best], "probability": float(row[best])}
    return meanings


def _files(path: Path, reader: Unlabelled) -> list[Path]:
    if not path.exists():
        raise InputError(f"{path} does not exist", f"Name {reader.takes}.")
    if not (files := reader.files_in(path) if path.is_dir() else [path]):
        raise InputError(f"{path} holds nothing that this model takes", f"Name {reader.takes}.")
    return files


@contextmanager
def _opened(model: str, config: Path | None) -> Iterator[Predictor]:
    path = Path(model)
    if path.name in (*FILES.values(), MANIFEST) and (path.parent / MANIFEST).is_file():
        path = path.parent
    with ExitStack() as stack:
        if (path / MANIFEST).is_file():
            yield _of_export(path, stack)
        elif path.is_file():
            yield _of_file(path, stack)
        elif path.suffix in (".keras", ".tflite", ".onnx"):
            raise InputError(f"{path} does not exist", MODELS)
        else:
            yield _of_run(find_run(model, config), "final", stack)


def _of_export(folder: Path, stack: ExitStack) -> Predictor:
    manifest = formats.read_versioned(folder / MANIFEST, formats.EXPORT)
    try:
        kind, schema, reading = manifest["model_format"], Schema(**manifest["schema"]), Reading(**manifest["reading"])
    except (KeyError, TypeError, ValueError):
        raise InputError(f"{folder / MANIFEST} is damaged", "Export the model again.") from None
    if kind != "onnx" and not (kind == "litert" and find_spec("ai_edge_litert")):
        return Predictor(schema, reading, _in_tensorflow(folder, schema, stack))
    require_packages(*["onnxruntime"] * (kind == "onnx"))
    try:
        return Predictor(schema, reading, open_model(folder).predict)
    except Exception as error:  # each runtime raises its own exception types
        raise InputError(f"{folder} does not load: {error}", "Export the model again.") from None


def _of_file(file: Path, stack: ExitStack) -> Predictor:
    run, reading = RunFolder(file.parent), None
    if file.name == run.model.name and run.record.is_file():
        if (number := run.read()["model_round"]) in Checkpoints(run.checkpoints).rounds():
            return _of_run(run, number, stack)  # the run has the code of any custom layer
        reading = reading_of(run)
    schema = embedded_schema(file)
    return Predictor(schema, reading or Reading(**schema.reading), _in_tensorflow(file, schema, stack))


def _of_run(run: RunFolder, round: str | int, stack: ExitStack) -> Predictor:
    require_packages("tensorflow")
    if round == "final" and needs_saved_model(run):
        schema = embedded_schema(run.model)
        return Predictor(schema, reading_of(run), _in_tensorflow(run.model, schema, stack))
    checkpoint, exporter = choose_checkpoint(run, round), stack.enter_context(exporter_of(run))
    return Predictor(exporter.schema(), reading_of(run), partial(exporter.predict, checkpoint))


def _in_tensorflow(path: Path, schema: Schema, stack: ExitStack) -> Callable[[list[Array]], Array]:
    require_packages("tensorflow")
    scratch = stack.enter_context(TemporaryDirectory(prefix="meadow-predict-"))
    worker = stack.enter_context(closing(Worker(Path(scratch, "tensorflow.log"))))
    return partial(worker.predict, "predict_stored", path=str(path.absolute()), schema=schema.model_dump())

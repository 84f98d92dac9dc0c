"""Runs a model on files."""

import ast
import re
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from fleet.results.meanings import meanings_of, named_outputs
from fleet.results.predictor import Predictor, opened
from meadow.data.arrays import Array
from meadow.data.dataset import Findings
from meadow.errors import InputError, MeadowError
from meadow.export.unlabelled import Batch, Unlabelled
from meadow.settings import Training

NO_CODE = "The run read its data with load_data, and an export or a lone model file has no code"


def predict_files(
    model: str,
    paths: Sequence[Path],
    config: Path | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    device: str | None = None,
) -> tuple[list[dict[str, Any]], Findings]:
    """Return a prediction for each readable example, and findings about the examples that were not."""
    document = predict_document(model, paths, config, decimal, encoding, device)
    return document["predictions"], Findings(**document["findings"])


def predict_document(
    model: str,
    paths: Sequence[Path],
    config: Path | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    device: str | None = None,
) -> dict[str, Any]:
    """Return what `fleet predict --json` prints."""
    stated = _stated(decimal, encoding)
    with opened(model, config, device) as predictor:
        schema, reader = predictor.schema, Unlabelled(predictor.schema, predictor.reading.changed(**stated))
        reader.findings.notes += predictor.notes
        places: list[str] = []
        answers: list[list[Array]] = []
        last_rows: list[Array] = []
        try:
            for batch in _batches(paths, reader, predictor):
                places += batch.places
                answers.append(predictor.predict(batch.arrays))
                last_rows += [batch.arrays[0][:, -1].copy()] if schema.horizon else []
        except InputError as error:
            raise InputError(error.message, re.sub(r"training\.(decimal|encoding)", r"--\1", error.hint)) from None
    reader.findings.notes += predictor.remarks.notes
    outputs = [np.concatenate(pieces) for pieces in zip(*answers, strict=True)]
    if predictor.remarks.outputs:
        meanings = named_outputs(predictor.remarks.outputs, outputs)
    else:
        meanings = meanings_of(schema, outputs, np.concatenate(last_rows) if last_rows else None)
    predictions: list[dict[str, Any]] = [
        {"input": place} | meaning for place, meaning in zip(places, meanings, strict=True)
    ]
    document: dict[str, Any] = {"predictions": predictions, "findings": reader.findings.model_dump()}
    if schema.anomalies:
        for each in predictions:
            each["missing"] = reader.missing.get(each["input"], [])
        flagged = sum(each["anomaly"] for each in predictions)
        document |= {"threshold": predictor.threshold, "flagged": flagged, "unscored": reader.findings.unreadable}
    return document | ({"horizon": schema.horizon} if schema.horizon else {})


def _stated(decimal: str | None, encoding: str | None) -> dict[str, str]:
    if decimal not in (None, "point", "comma"):
        raise InputError(f"{decimal!r} is not a decimal mark", "Give --decimal point or comma.")
    try:
        stated = {key: value for key, value in {"decimal": decimal, "encoding": encoding}.items() if value}
        Training.model_validate(stated)
    except ValueError:
        raise InputError(f"{encoding!r} is not an encoding", "Give --encoding a name such as cp1252.") from None
    return stated


def _batches(paths: Sequence[Path], reader: Unlabelled, predictor: Predictor) -> Iterator[Batch]:
    for path in paths:
        if not path.exists():
            raise InputError(f"{path} does not exist", f"Name {reader.takes}.")
    if not predictor.schema.from_load_data:
        yield from _read(paths, reader)
        return
    if not (predictor.loader and predictor.code):
        yield from _without_load_data(paths, reader, NO_CODE, "Name the run instead")
        return
    if _ignores_its_path(predictor.code):
        yield from _without_load_data(paths, reader, "The run's load_data ignores its path", "Train one that uses it")
        return
    refused: dict[Path, MeadowError] = {}
    for path in paths:
        try:
            first = next(batches := reader.loaded(path, predictor.loader))
        except MeadowError as error:
            refused[path] = error
        else:
            yield from chain([first], batches)
    if refused:
        path, failure = next(iter(refused.items()))
        why = f"The run's load_data did not read {path} ({failure.message})"
        yield from _without_load_data(list(refused), reader, why, "Name data like the run's, with its labels")


def _without_load_data(paths: Sequence[Path], reader: Unlabelled, why: str, fix: str) -> Iterator[Batch]:
    """Read files that must hold what `load_data` would have returned."""
    try:
        yield from _read(paths, reader)
    except InputError as error:
        raise InputError(f"{error.message}. {why}", f"{fix}, or give it {reader.takes}.") from None
    reader.findings.notes.append(f"Warning: {why}. The inputs were used as they are, so they must be what it returns")


def _read(paths: Sequence[Path], reader: Unlabelled) -> Iterator[Batch]:
    files = []
    for path in paths:
        if not (found := reader.all_files_in(path) if path.is_dir() else [path]):
            raise InputError(f"{path} holds nothing that this model takes", f"Name {reader.takes}.")
        files += found
    return reader.batches(files)


def _ignores_its_path(code: Path) -> bool:
    """Whether `load_data` never uses its parameter, as when it returns one of a framework's data sets."""
    for node in ast.parse(code.read_bytes()).body:
        if isinstance(node, ast.FunctionDef) and node.name == "load_data":
            parameters = {each.arg for each in ast.walk(node.args) if isinstance(each, ast.arg)}
            return not any(isinstance(each, ast.Name) and each.id in parameters for each in ast.walk(node))
    return False

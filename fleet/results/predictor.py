"""Opens the model that `fleet predict` names: an export, a run, or a run's model.keras or model.pt."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from fleet.config.load import load_config
from fleet.results.export import exporter_of
from fleet.results.find import find_run
from fleet.results.signed_run import safe_to_run
from meadow import formats
from meadow.data.arrays import Array
from meadow.data.options import Reading
from meadow.data.prepare import UserLoader
from meadow.data.schema import Schema
from meadow.errors import InputError
from meadow.export.checkpoint_choice import choose_checkpoint, needs_saved_model
from meadow.export.device_choice import choose_for_device
from meadow.export.runtimes import MANIFEST, open_model
from meadow.export.source_weights import MODELS, WEIGHTS_ONLY, embedded_schema, lone_weights, saved_model_source
from meadow.export.targets import FILES, require_framework, require_packages
from meadow.export.worker_process import Remarks, Worker
from meadow.frameworks import PYTORCH, TENSORFLOW
from meadow.runs.checkpoints import Checkpoints
from meadow.runs.definition import model_file
from meadow.runs.folder import RunFolder
from meadow.runs.origin import reading_of
from meadow.user_code import read_user_code


@dataclass(frozen=True)
class Predictor:
    schema: Schema
    reading: Reading
    predict: Callable[[list[Array]], list[Array]]  # returns every output
    threshold: float | None = None
    notes: tuple[str, ...] = ()
    code: Path | None = None  # the run's model file, if that defines load_data
    loader: UserLoader | None = None
    remarks: Remarks = field(default_factory=Remarks)  # complete once `predict` has been called


@contextmanager
def opened(model: str, config: Path | None, device: str | None) -> Iterator[Predictor]:
    path = Path(model)
    if path.name in (*FILES.values(), MANIFEST) and (path.parent / MANIFEST).is_file():
        path = path.parent
    with ExitStack() as stack:
        if (path / MANIFEST).is_file() and not _is_fetched(RunFolder(path), config):
            yield _of_export(path, device, stack)
        elif path.is_file():
            yield _of_file(path, config, device, stack)
        elif path.suffix in (".keras", ".tflite", ".onnx", *WEIGHTS_ONLY):
            raise InputError(f"{path} does not exist", MODELS)
        elif (folder := RunFolder(path)).framework == PYTORCH and not folder.record.exists():
            raise lone_weights(folder.model)
        else:
            yield _of_run(stack.enter_context(safe_to_run(find_run(model, config), config)), "final", device, stack)


def _is_fetched(run: RunFolder, config: Path | None) -> bool:
    """With signed jobs, a server must not make its run pass for an export, which is not checked."""
    return run.record.exists() and load_config(config).fleet.signed_jobs


def _of_export(folder: Path, device: str | None, stack: ExitStack) -> Predictor:
    manifest = formats.read_versioned(folder / MANIFEST, formats.EXPORT)
    try:
        kind, schema, reading = manifest["model_format"], Schema(**manifest["schema"]), Reading(**manifest["reading"])
        threshold = manifest["threshold"] if schema.anomalies else None
    except (KeyError, TypeError, ValueError):
        raise InputError(f"{folder / MANIFEST} is damaged", "Export the model again.") from None
    if device not in (None, manifest.get("device")):
        hint = f"Name the run instead, or export it again with --device {device}."
        raise InputError(f"{folder} was not exported for the device {device}", hint)
    if kind != "onnx" and not (kind == "litert" and find_spec("ai_edge_litert")):
        stored: dict[str, Any] = {"path": str(folder.absolute()), "schema": schema.model_dump()}
        return Predictor(schema, reading, partial(_worker(stack).predict_all, "predict_stored", **stored), threshold)
    require_packages(*["onnxruntime"] * (kind == "onnx"), extra="pytorch" if manifest.get("framework") else "local")
    try:
        remarks = Remarks(outputs=manifest["outputs"] if schema.varying_targets else [])
        return Predictor(schema, reading, open_model(folder).predict_all, threshold, remarks=remarks)
    except Exception as error:  # each runtime raises its own exception types
        raise InputError(f"{folder} does not load: {error}", "Export the model again.") from None


def _of_file(file: Path, config: Path | None, device: str | None, stack: ExitStack) -> Predictor:
    run = RunFolder(file.parent)
    if file.name != run.model.name or not run.record.is_file():
        return _of_saved(file, None, device, stack)
    run = stack.enter_context(safe_to_run(run, config))
    if (number := run.read()["model_round"]) in Checkpoints(run.checkpoints).rounds():
        return _of_run(run, number, device, stack)  # the run has the code of any custom layer
    return _of_runs_file(run, device, stack)


def _of_run(run: RunFolder, round: str | int, device: str | None, stack: ExitStack) -> Predictor:
    require_framework(run.framework)
    if saved_model_source(run, round) if run.framework == PYTORCH else round == "final" and needs_saved_model(run):
        return _of_runs_file(run, device, stack)
    checkpoint, exporter = choose_checkpoint(run, round), stack.enter_context(exporter_of(run))
    choice = choose_for_device(run, schema := exporter.schema(), checkpoint.round, device)
    predict = exporter.predictor(checkpoint, choice)
    predictor = Predictor(schema, reading_of(run), predict, choice.threshold, tuple(choice.notes))
    return _with_loader(replace(predictor, remarks=exporter.remarks), run, stack)


def _of_runs_file(run: RunFolder, device: str | None, stack: ExitStack) -> Predictor:
    """Open the run's model.keras or model.pt, where the checkpoint of that round is lost."""
    if run.framework != PYTORCH:
        return _with_loader(_of_saved(run.model, run, device, stack), run, stack)
    if (source := saved_model_source(run, "final")) is None:
        raise InputError(f"{run.model} is damaged or out of date, and has no checkpoint", "Restore it from a copy.")
    choice, worker = choose_for_device(run, source.schema, source.round, device), _worker(stack, PYTORCH)
    given: dict[str, Any] = {"definition": source.definition, "weights": choice.weights, "threshold": choice.threshold}
    predict = partial(worker.predict_all, "predict", **given)
    predictor = Predictor(source.schema, reading_of(run), predict, choice.threshold, tuple(choice.notes))
    return _with_loader(replace(predictor, remarks=worker.remarks), run, stack)


def _of_saved(file: Path, run: RunFolder | None, device: str | None, stack: ExitStack) -> Predictor:
    schema = embedded_schema(file)
    choice = choose_for_device(run, schema, run.read()["model_round"] if run else None, device, is_saved=True)
    stored: dict[str, Any] = {
        "path": str(file.absolute()),
        "schema": schema.model_dump(),
        "threshold": choice.threshold,
    }
    predict = partial(_worker(stack).predict_all, "predict_stored", weights=choice.weights, **stored)
    reading = reading_of(run) if run else Reading(**schema.reading)
    return Predictor(schema, reading, predict, choice.threshold, tuple(choice.notes))


def _with_loader(predictor: Predictor, run: RunFolder, stack: ExitStack) -> Predictor:
    file = model_file(run, settings := run.settings())
    if not (file and file.is_file() and read_user_code(file).loads_data):
        return predictor
    loader = _worker(stack, run.framework).loader(file.absolute(), settings.seed, "", settings.prepare_limit)
    schema = predictor.schema.model_copy(update={"from_load_data": True})  # which an older run's does not say
    return replace(predictor, schema=schema, code=file, loader=loader)


def _worker(stack: ExitStack, framework: str = TENSORFLOW) -> Worker:
    """Return a process of the framework, which starts when it is first asked."""
    require_framework(framework)
    scratch = stack.enter_context(TemporaryDirectory(prefix="meadow-predict-"))
    return stack.enter_context(closing(Worker(Path(scratch, f"{framework}.log"), framework)))

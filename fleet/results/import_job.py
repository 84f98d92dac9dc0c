"""Builds the job's model for `fleet import`, with a schema from the job's data, from a run, or from the options."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from fleet.cache import data_cache
from fleet.config.load import SAMPLE, Config
from fleet.config.run_request import data_path, require_extra
from fleet.local.run_files import read_run_files
from fleet.local.workspace import workspace
from fleet.results.find import find_run
from meadow.data.description import describe
from meadow.data.preparation import Preparation
from meadow.data.prepare import prepare_choosing_shape
from meadow.data.schema import WHITE_8_BIT, Schema
from meadow.errors import InputError
from meadow.importing.model import Worker
from meadow.rounds.first_schema import first_schema
from meadow.runs.definition import choose_image_shape, model_file
from meadow.runs.folder import RunFolder
from meadow.runs.origin import reading_of
from meadow.runs.record import new_run_id
from meadow.user_code import read_user_code

WITHOUT_DATA = (
    "Name a few examples with --set training.data=PATH, or a run of this job with --like, "
    "or give --input-shape with --classes or --outputs."
)


@dataclass(frozen=True)
class SchemaOptions:
    like: str | None = None
    input_shape: str | None = None
    classes: int | None = None
    outputs: int | None = None


@dataclass(frozen=True)
class Job:
    run: RunFolder  # a temporary one, which holds the settings and the code
    worker: Worker
    scratch: Path


@contextmanager
def opened_job(config: Config) -> Iterator[Job]:
    require_extra("local", config.fleet.framework)
    files = replace(read_run_files(config, None), earlier=None)  # --from will bring no earlier schema either
    with workspace() as scratch, closing(Worker(config.fleet.framework, scratch)) as worker:
        files.write_to(run := RunFolder(scratch / "run"))
        run.create(new_run_id(), config.fleet.training, started_from=None)
        worker.start()
        yield Job(run, worker, scratch)


def job_schema(
    job: Job, config: Config, options: SchemaOptions, file: Path | None
) -> tuple[Schema, str, Sequence[str]]:
    """Return the schema, where it is from, and any warnings."""
    settings = config.fleet.training
    if options.input_shape or options.classes or options.outputs:
        return _stated(options, settings.scale == "auto"), "the options", ()
    if options.like:
        if (schema := find_run(options.like, file).frozen_schema()) is None:
            raise InputError(f"--like {options.like}: that run ended before it had a schema", "Name another run.")
        return schema, f"the run {options.like}", ()
    if not (path := data_path(settings.data)).exists():
        raise config.mistake("training.data", f"training.data names {path}, which does not exist", WITHOUT_DATA)
    schema, notices = _from_data(job, path)
    if settings.data == SAMPLE and config.fleet.devices:
        notices.append(f"The model is built for Meadow's sample, and your devices' data may differ. {WITHOUT_DATA}")
    return schema, "Meadow's sample" if settings.data == SAMPLE else path.name, notices


def _from_data(job: Job, path: Path) -> tuple[Schema, list[str]]:
    run, settings, loader = job.run, job.run.settings(), None
    if (file := model_file(run, settings)) and read_user_code(file).loads_data:
        loader = job.worker.loader(file, settings.seed, run.read()["id"], settings.prepare_limit)
    choose_shape = partial(choose_image_shape, job.worker, run, settings)
    with data_cache(job.scratch / "decoded") as cache:
        work = partial(prepare_choosing_shape, path, cache, reading_of(run), choose_shape, loader)
        whole = Preparation(None, work, settings.prepare_limit).dataset(lambda _: None)
        return first_schema(run, {settings.data: describe(whole, settings.target)})


def _stated(options: SchemaOptions, scales: bool) -> Schema:
    if options.like or not options.input_shape or bool(options.classes) == bool(options.outputs):
        raise InputError("these options do not describe the job", WITHOUT_DATA)
    sizes = options.input_shape.strip("()[], ").replace("x", ",").split(",")
    if not all(size.strip().isdecimal() and int(size) for size in sizes):
        raise InputError(f"--input-shape {options.input_shape} is not a shape", "Write it like 224,224,3.")
    shape = list(map(int, sizes))
    is_image = len(shape) == 3 and shape[-1] in (1, 3, 4)
    if len(shape) == 3 and shape[0] in (1, 3, 4) and not is_image:
        hint = f"Write it as {shape[1]},{shape[2]},{shape[0]}, for a PyTorch job too."
        raise InputError(f"--input-shape {options.input_shape} has its channels first", hint)
    return Schema(
        input_shape=shape,
        eight_bit_images=is_image,
        divide_by=WHITE_8_BIT if is_image and scales else 1,
        classes=list(range(options.classes or 0)),
        one_hot=False,
        output_shape=[options.classes or options.outputs],
    )

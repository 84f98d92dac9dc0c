"""A run from start to end, over any Link."""

import traceback
from contextlib import closing
from pathlib import Path

from meadow import formats
from meadow.data.description import Description
from meadow.data.schema import Schema, merge
from meadow.errors import InputError, MeadowError
from meadow.files import write_json
from meadow.server.exchange import Exchange
from meadow.server.history import History
from meadow.server.job import Job
from meadow.server.link import Link
from meadow.server.members import Members
from meadow.server.model import ServerModel
from meadow.server.progress import Progress
from meadow.server.quorum import Quorum
from meadow.server.rounds import run_rounds
from meadow.server.run_folder import RunFolder
from meadow.server.run_inputs import RunInputs


def conduct(run: RunFolder, link: Link, cache: Path) -> None:
    """Starts the run or carries it on. How it ended is in its `run.json`."""
    try:
        _conduct(run, link, cache)
    except MeadowError as error:
        run.fail(error)
    except OSError as error:
        run.fail(MeadowError.from_os_error(error))
    except Exception as error:
        traceback.print_exc()
        run.fail(MeadowError(f"the server failed: {error!r}", "The server's log has the traceback.", "internal"))


def _conduct(run: RunFolder, link: Link, cache: Path) -> None:
    job, progress, inputs = Job(run.read()), Progress(run), RunInputs()
    settings = job.settings
    progress.show("Starting", {})
    run.update(status="running", error=None)
    history = History(run, settings.keep_checkpoints)
    with closing(ServerModel(run, settings, inputs, cache)) as model:
        data = {"holdout": settings.holdout, "seed": settings.seed, "load_data_in": model.load_data_in}
        common = {"run": run.read()["id"], "data": data}
        exchange = Exchange(link, inputs, lambda name: common | {"gpu": job.gpu_options(name)}, progress)
        members = Members(link, exchange, settings, progress, _frozen_schema(run))
        own_data = model.describe_own_data()
        members.gather()

        if members.schema is None:
            members.schema = merge(members.described | ({"the server": own_data} if own_data else {}), settings)
            write_json(run.schema, members.schema.model_dump())
        elif own_data and (misfit := members.schema.misfit(own_data)):
            raise InputError(f"the server's data does not fit the run: {misfit}", "Check server.data.")
        progress.notice(_summary(members.schema, members.described))
        progress.show("Building the model", {})
        model.define(members.schema)

        start = history.recover(settings.rounds, progress)
        final = run_rounds(job, start, Quorum(members, exchange, settings, progress), model, history)
        progress.show("Saving the model", {})
        model.save(final)
    metrics = {key: history.last_line[key] for key in ("metrics", "server_metrics")}
    run.update(status="completed", model_round=final.round, **metrics)


def _frozen_schema(run: RunFolder) -> Schema | None:
    return Schema.model_validate(formats.read_versioned(run.schema, formats.SCHEMA)) if run.schema.exists() else None


def _summary(schema: Schema, devices: dict[str, Description]) -> str:
    train, test = sum(data.train for data in devices.values()), sum(data.test for data in devices.values())
    scaled = ", scaled to 0-1" if schema.divide_by != 1 else ""
    target = f"{len(schema.classes)} classes" if schema.classes else "predicting quantities"
    shape = "x".join(map(str, schema.input_shape))
    return f"{train:,} training and {test:,} test examples of shape {shape}{scaled}; {target}"

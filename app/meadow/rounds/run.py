"""A run from start to end, over any Link."""

import traceback
from contextlib import closing
from functools import partial
from pathlib import Path

from meadow.data.schema import Schema
from meadow.data.summary import summary_lines
from meadow.errors import InputError, MeadowError
from meadow.files import write_json
from meadow.rounds.admission import Members
from meadow.rounds.compare_local import compare_with_alone
from meadow.rounds.data_plan import DataPlan
from meadow.rounds.evaluate_only import Scoring
from meadow.rounds.exchange import Exchange
from meadow.rounds.first_schema import first_schema
from meadow.rounds.link import Link, LinkBroken
from meadow.rounds.loop import run_rounds
from meadow.rounds.participants import Quorum
from meadow.rounds.report_data import record_holdings
from meadow.rounds.run_config import Job
from meadow.rounds.run_inputs import RunInputs
from meadow.rounds.server_model import ServerModel
from meadow.runs.folder import RunFolder
from meadow.runs.history import History
from meadow.runs.integrity import require_resumable
from meadow.runs.origin import reading_of, released_examples
from meadow.runs.progress import Preparing, Progress

SERVER = "the server"


def execute_run(run: RunFolder, link: Link, cache: Path, supervised: bool = False) -> None:
    """Starts the run or carries it on. How it ended is in its `run.json`, unless a Supervisor can try again."""
    try:
        _conduct(run, link, cache)
    except LinkBroken:
        raise
    except (MeadowError, OSError) as caught:
        error = caught if isinstance(caught, MeadowError) else MeadowError.from_os_error(caught)
        if supervised and error.code == "disk":
            run.mark_disk_full(error)
        else:
            run.fail(error)
    except Exception as error:
        traceback.print_exc()
        run.fail(MeadowError(f"the server failed: {error!r}", "The server's log has the traceback.", "internal"))


def _conduct(run: RunFolder, link: Link, cache: Path) -> None:
    require_resumable(run, after_crash=True)
    job, progress, inputs = Job(run), Progress(run), RunInputs()
    settings = job.settings
    progress.show("Starting", {})
    run.update(status="running", error=None)
    history = History(run, settings.keep_checkpoints)
    with closing(ServerModel(run, settings, inputs, cache)) as model:
        plan = DataPlan(settings, model.load_data_in, model.image_shape, reading_of(run), released_examples(run))
        run_id = run.read()["id"]
        exchange = Exchange(
            link,
            inputs,
            lambda name: {"run": run_id, "data": plan.header(name), "gpu": job.gpu_options(name)},
            progress,
        )
        members = Members(link, exchange, settings, progress, plan, run.frozen_schema(), partial(record_holdings, run))
        schema = _agree_on_the_data(run, members, plan, model, progress)

        progress.show("Building the model", {})
        members.schema = model.define(schema)
        for line in summary_lines(members.schema, members.described):
            progress.notice(line)
        if trial := model.trial():
            members.require(trial)

        start = history.recover(settings.rounds, progress)
        members.under_way = True
        quorum, scoring = (
            Quorum(members, exchange, settings, progress),
            Scoring(job, members, exchange, model, progress),
        )
        final = run_rounds(job, start, quorum, scoring, model, history, exchange.meter)
        progress.show("Saving the model", {})
        model.save(final)
        if settings.compare_local:
            compare_with_alone(run, job, final, members, exchange)
        else:
            run.alone.unlink(missing_ok=True)  # of fewer rounds, before a resume
    metrics = {key: history.last_line[key] for key in ("metrics", "server_metrics")}
    if (means := history.last_line.get("mean_of_devices", [])) or "mean_of_devices" in run.read():
        metrics["mean_of_devices"] = means
    run.update(status="completed", model_round=final.round, **metrics)


def _agree_on_the_data(
    run: RunFolder, members: Members, plan: DataPlan, model: ServerModel, progress: Progress
) -> Schema:
    schema, preparing = members.schema, Preparing(progress)
    if schema:
        plan.follow(schema)
    members.gather()
    own_data = model.describe_own_data(plan.reading, lambda done: preparing.update({SERVER: done}))
    if own_data:
        progress.findings(SERVER, own_data.findings)
    if schema is None:
        everyone = members.described | members.evaluators | ({SERVER: own_data} if own_data else {})
        schema, notices = first_schema(run, everyone)
        for notice in notices:
            progress.notice(notice)
        write_json(run.schema, schema.model_dump())
        plan.follow(schema)
    elif own_data and (misfit := schema.misfit(own_data)):
        raise InputError(f"the server's data does not fit the run: {misfit}", "Check server.data.")
    return schema

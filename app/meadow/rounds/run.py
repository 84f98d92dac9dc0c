"""A run from start to end, over any Link."""

import traceback
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from meadow.data.class_weights import training_counts
from meadow.data.schema import Schema
from meadow.data.summary import summary_lines
from meadow.errors import InputError, MeadowError
from meadow.files import write_json
from meadow.privacy import statement
from meadow.protocol.requests import Request
from meadow.rounds.admission import Admission
from meadow.rounds.anomalies import check_held_out_data
from meadow.rounds.best_round import best_round
from meadow.rounds.closing import close_run
from meadow.rounds.data_plan import DataPlan
from meadow.rounds.evaluate_only import EvaluateOnly
from meadow.rounds.exchange import Exchange, RunInputs
from meadow.rounds.first_schema import SERVER, first_schema
from meadow.rounds.fleet_limits import FleetLimits
from meadow.rounds.light import LightModels
from meadow.rounds.link import Link, LinkBroken
from meadow.rounds.loop import Lines, run_rounds
from meadow.rounds.new_data import require_new_data
from meadow.rounds.participants import Devices, Participants
from meadow.rounds.run_config import RunConfig
from meadow.rounds.secure.participants import SecureParticipants
from meadow.rounds.server_model import ServerModel
from meadow.runs.checkpoints import Checkpoint
from meadow.runs.conflicts import warnings_about
from meadow.runs.folder import RunFolder
from meadow.runs.history import History, Progress
from meadow.runs.integrity import require_resumable
from meadow.runs.origin import reading_of, released_examples
from meadow.runs.preparing import Preparing
from meadow.text import list_names
from meadow.trainer.importance import importance


def execute_run(run: RunFolder, link: Link, cache: Path, supervised: bool = False) -> None:
    """Start the run or carry it on. Write how it ended to `run.json`, unless a Supervisor can try again."""
    with recording_failure(run, supervised):
        _execute(run, link, cache)


@contextmanager
def recording_failure(run: RunFolder, supervised: bool = False) -> Iterator[None]:
    """Write the block's error to the record. A broken link or, if `supervised`, a full disk is left for a new try."""
    try:
        yield
    except LinkBroken:
        raise
    except (MeadowError, OSError) as caught:
        error = MeadowError.of(caught)
        if supervised and error.code == "disk":
            run.mark_disk_full(error)
        else:
            run.fail(error)
    except Exception as error:
        traceback.print_exc()
        run.fail(MeadowError(f"the server failed: {error!r}", "The server's log has the traceback.", "internal"))


def _execute(run: RunFolder, link: Link, cache: Path) -> None:
    require_resumable(run, after_crash=True)
    config, progress, inputs = RunConfig(run), Progress(run), RunInputs()
    settings = config.settings
    progress.show("Starting", {})
    run.update(status="running", error=None)
    if settings.privacy or settings.secure_aggregation:
        progress.notice(statement.opening(run.read()))
    for warning in warnings_about(settings):
        progress.notice(warning)
    history = History(run, settings.keep_checkpoints, settings.patience)
    with closing(ServerModel(run, settings, inputs, cache)) as model:
        plan = DataPlan(settings, model.load_data_in, model.image_shape, reading_of(run), released_examples(run))
        limits = FleetLimits(limited, progress) if (limited := run.read().get("limits")) else None
        devices, exchange = Devices(link, progress, limits), Exchange(link, inputs, config, plan, progress, limits)
        frozen = run.frozen_schema()
        admission = Admission(run, devices, exchange, settings, progress, plan, frozen, is_resumed=frozen is not None)

        schema = _agree_on_the_data(admission, model)
        admission = _build_the_model(admission, model, schema, inputs)

        evaluate_only = EvaluateOnly(config, devices, exchange, model, progress)
        importance_of = partial(_importance, schema, devices) if schema.class_weights else None
        participants = Participants(devices, admission, exchange, settings, progress)
        if settings.secure_aggregation:  # its sum is weighted already
            participants, importance_of = SecureParticipants(config, admission, importance_of), None
        start = partial(_starting_point, config, admission, history)  # a variable would keep its weights in memory
        final = run_rounds(config, start(), participants, evaluate_only, model, history, exchange.meter, importance_of)

        results = history.last_line
        if settings.patience or "stopped_early" in run.read():  # the report's files may be of another round
            lines = Lines(config, participants, model, history, exchange.meter)
            final, results = best_round(config, final, participants, lines, history)
        close_run(config, final, results, admission, model)


def _agree_on_the_data(admission: Admission, model: ServerModel) -> Schema:
    """Wait for the devices, and return the run's schema. A new run merges it from their data and the server's."""
    run, plan, progress, schema = admission.run, admission.plan, admission.progress, admission.schema
    preparing = Preparing(progress)
    if schema:
        plan.follow(schema)
    admission.gather()
    if schema is None:
        require_new_data(run, admission.devices.described)
    own_data = model.describe_own_data(plan.reading, lambda done: preparing.update({SERVER: done}))
    if own_data:
        progress.findings(SERVER, own_data.findings)
    if schema is None:
        everyone = admission.devices.described | admission.devices.evaluators | ({SERVER: own_data} if own_data else {})
        schema, notices = first_schema(run, everyone)
        for notice in notices:
            progress.notice(notice)
        write_json(run.schema, schema.model_dump())
        plan.follow(schema)
    elif own_data and (misfit := schema.misfit(own_data)):
        raise InputError(f"the server's data does not fit the run: {misfit}", "Check server.data.")
    return schema


def _build_the_model(admission: Admission, model: ServerModel, schema: Schema, inputs: RunInputs) -> Admission:
    """Build the model, and check that the devices can train it. Return the rules for devices that join later."""
    admission.progress.show("Building the model", {})
    schema = model.define(schema)
    for line in summary_lines(schema, admission.devices.described, bool(admission.settings.privacy)):
        admission.progress.notice(line)
    light = LightModels(inputs, [(admission.run, inputs.digests)], admission.progress).serve()
    admission = replace(admission, light=light)
    if trial := model.trial():
        admission = replace(admission, trial=Request(**trial.header))
    admission.try_the_model()
    if inputs.light:
        admission.progress.notice(f"Training without a framework (role: light): {list_names(sorted(inputs.light))}")
    return replace(admission, schema=schema, under_way=True)


def _starting_point(config: RunConfig, admission: Admission, history: History) -> Checkpoint:
    settings = config.settings
    start = history.recover(settings.rounds, admission.progress)
    if settings.target == "anomalies" and (not start.round or settings.patience):
        check_held_out_data(config, start, admission)
    return start


def _importance(schema: Schema, devices: Devices, name: str) -> float:
    counts = training_counts(schema.classes, [devices.described[name]])
    return importance(counts, schema.model_dump(include={"class_weights", "mean_class_weight"}))

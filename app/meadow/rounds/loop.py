"""The round loop."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

from meadow.aggregation.accumulator import Harvest
from meadow.aggregation.weight_transfer import shipping_for
from meadow.protocol.replies import read_evaluation, read_update
from meadow.rounds.evaluate_only import Scoring
from meadow.rounds.meter import Meter
from meadow.rounds.metrics import Pooled, pool
from meadow.rounds.participants import Quorum
from meadow.rounds.report_data import record_baseline, record_confusion
from meadow.rounds.round_task import Duty
from meadow.rounds.run_config import Job
from meadow.rounds.server_model import ServerModel
from meadow.runs.checkpoints import Checkpoint
from meadow.runs.history import History
from meadow.seeds import derive_seed


def run_rounds(
    job: Job, current: Checkpoint, quorum: Quorum, scoring: Scoring, model: ServerModel, history: History, meter: Meter
) -> Checkpoint:
    """One exchange evaluates round N and trains round N+1, since both start from the same weights."""
    shipping = shipping_for(job.settings.compression, current)
    while history.last_line["round"] < job.settings.rounds:
        harvest = job.aggregation.harvest(current)
        training = _training(job, current, harvest) if current.round < job.settings.rounds else None

        if history.last_line["round"] < current.round:
            evaluation = _evaluation(job, current.round)
            quorum.reach(evaluation, shipping, alongside=training)
            line = _with_evaluation(current.line, evaluation, quorum)
            line |= _pooled(evaluation, model, current).to_json()
            for name, entries in scoring.entries(current).items():
                line["devices"][name] = line["devices"][name] | entries
            line["server_metrics"] = model.evaluate(current)
            if training is None:  # no later round will count this time
                line["seconds"] = round(line["seconds"] + history.lap(), 3)
                line = meter.charge(line)
                record_confusion(job.run, current.round, evaluation.results.values())
                record_baseline(job.run, current.round, evaluation.results.values())
            history.add_line(line)

        if training is not None:
            quorum.reach(training, shipping)
            results = _pooled(training, model, current).to_json("train_")
            results |= _steps_so_far(job, current, training)
            current = shipping.advance(job.aggregation.advance(current, harvest.updates()))
            current = replace(current, line=meter.charge(_line(training, quorum, history.lap()) | results))
            history.add_checkpoint(current)
    return current


def _training(job: Job, current: Checkpoint, harvest: Harvest) -> Duty:
    settings, number = job.settings, current.round + 1
    rank = partial(derive_seed, settings.seed, "sample to train", number)
    read = partial(read_update, size=len(current.weights))
    arguments = partial(job.training, number, steps_before=current.line.get("steps", 0))
    return Duty("train", number, settings.fraction, settings.min_devices, rank, arguments, read, keep=harvest.take)


def _pooled(duty: Duty, model: ServerModel, current: Checkpoint) -> Pooled:
    return pool(duty.figures(), lambda states: model.metric_results(current, states))


def _steps_so_far(job: Job, before: Checkpoint, training: Duty) -> dict[str, int]:
    """A learning-rate schedule moves on by the devices' mean number of steps, so that all start a round alike."""
    taken = [(each.steps, each.examples) for each in training.figures() if each.steps is not None]
    if not taken or job.is_0_2:
        return {}
    mean = sum(steps * examples for steps, examples in taken) / sum(examples for _, examples in taken)
    return {"steps": before.line.get("steps", 0) + round(mean)}


def _evaluation(job: Job, number: int) -> Duty:
    fraction = job.settings.evaluate_fraction
    minimum = job.settings.min_evaluate_devices if fraction else 0
    rank = partial(derive_seed, job.settings.seed, "sample to evaluate", number)
    most = job.settings.max_evaluate_devices if number < job.settings.rounds else math.inf
    return Duty(
        "evaluate", number, fraction, minimum, rank, partial(job.evaluation_in_round, number), read_evaluation, most
    )


def _line(training: Duty, quorum: Quorum, seconds: float) -> dict[str, Any]:
    return {
        "round": training.round,
        "seconds": seconds,
        "metrics": {},
        "server_metrics": {},
        "train_metrics": {},
        "devices": {name: {"train": entry} for name, entry in quorum.entries(training).items()},
    }


def _with_evaluation(line: dict[str, Any], evaluation: Duty, quorum: Quorum) -> dict[str, Any]:
    devices = dict(line["devices"])
    for name, entry in quorum.entries(evaluation).items():
        devices[name] = devices.get(name, {}) | {"evaluate": entry}
    return line | {"devices": dict(sorted(devices.items()))}

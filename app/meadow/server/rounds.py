"""The round loop."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

from meadow.seeds import derive_seed
from meadow.server.checkpoints import Checkpoint
from meadow.server.duty import Duty
from meadow.server.harvest import Harvest
from meadow.server.history import History
from meadow.server.job import Job
from meadow.server.meter import Meter
from meadow.server.model import ServerModel
from meadow.server.quorum import Quorum
from meadow.server.replies import read_evaluation, read_update
from meadow.server.scoring import Scoring
from meadow.server.shipping import shipping_for
from meadow.server.tallies import record_confusion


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
            for name, entries in scoring.entries(current).items():
                line["devices"][name] = line["devices"][name] | entries
            line["server_metrics"] = model.evaluate(current)
            if training is None:  # no later round will count this time
                line["seconds"] = round(line["seconds"] + history.lap(), 3)
                line = meter.charge(line)
                record_confusion(job.run, current.round, evaluation.results.values())
            history.add_line(line)

        if training is not None:
            quorum.reach(training, shipping)
            current = shipping.advance(job.aggregation.advance(current, harvest.updates()))
            current = replace(current, line=meter.charge(_line(training, quorum, history.lap())))
            history.add_checkpoint(current)
    return current


def _training(job: Job, current: Checkpoint, harvest: Harvest) -> Duty:
    settings, number = job.settings, current.round + 1
    rank = partial(derive_seed, settings.seed, "sample to train", number)
    read = partial(read_update, size=len(current.weights))
    arguments = partial(job.training, number)
    return Duty("train", number, settings.fraction, settings.min_devices, rank, arguments, read, keep=harvest.take)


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
        "train_metrics": training.metrics(),
        "devices": {name: {"train": entry} for name, entry in quorum.entries(training).items()},
    }


def _with_evaluation(line: dict[str, Any], evaluation: Duty, quorum: Quorum) -> dict[str, Any]:
    devices = dict(line["devices"])
    for name, entry in quorum.entries(evaluation).items():
        devices[name] = devices.get(name, {}) | {"evaluate": entry}
    return line | {"metrics": evaluation.metrics(), "devices": dict(sorted(devices.items()))}

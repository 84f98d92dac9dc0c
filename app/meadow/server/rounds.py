"""The round loop."""

from dataclasses import replace
from functools import partial
from typing import Any

from meadow.seeds import derive_seed
from meadow.server.checkpoints import Checkpoint
from meadow.server.duty import Duty
from meadow.server.fedavg import average_weights
from meadow.server.history import History
from meadow.server.model import ServerModel
from meadow.server.quorum import Quorum
from meadow.server.replies import read_evaluation, read_update
from meadow.settings import Training, value_in_round


def run_rounds(
    settings: Training, current: Checkpoint, quorum: Quorum, model: ServerModel, history: History
) -> Checkpoint:
    """One exchange evaluates round N and trains round N+1, since both start from the same weights."""
    while history.last_line["round"] < settings.rounds:
        weights = current.weights.tobytes()
        training = _training(settings, current) if current.round < settings.rounds else None

        if history.last_line["round"] < current.round:
            evaluation = _evaluation(settings, current.round)
            quorum.reach(evaluation, weights, alongside=training)
            line = _with_evaluation(current.line, evaluation, quorum)
            line["server_metrics"] = model.evaluate(current)
            if training is None:  # no later round will count this time
                line["seconds"] = round(line["seconds"] + history.lap(), 3)
            history.add_line(line)

        if training is not None:
            quorum.reach(training, weights)
            updates = {
                name: (result.weights, result.figures.examples)
                for name, result in training.results.items()
                if result.weights is not None
            }
            averaged = average_weights(updates)
            current = replace(
                current, round=training.round, weights=averaged, line=_line(training, quorum, history.lap())
            )
            history.add_checkpoint(current)
    return current


def _training(settings: Training, current: Checkpoint) -> Duty:
    number = current.round + 1

    def arguments(name: str) -> dict[str, Any]:
        return {
            "epochs": value_in_round(settings.epochs, number),
            "batch_size": value_in_round(settings.batch_size, number),
            "learning_rate": value_in_round(settings.learning_rate, number),
            "seed": derive_seed(settings.seed, "train", number, name),
        }

    rank = partial(derive_seed, settings.seed, "sample to train", number)
    read = partial(read_update, size=len(current.weights))
    return Duty("train", number, settings.fraction, settings.min_devices, rank, arguments, read)


def _evaluation(settings: Training, number: int) -> Duty:
    arguments = {
        "batch_size": value_in_round(settings.batch_size, number),
        "steps": value_in_round(settings.evaluate_steps, number),
    }
    minimum = settings.min_evaluate_devices if settings.evaluate_fraction else 0
    rank = partial(derive_seed, settings.seed, "sample to evaluate", number)
    return Duty("evaluate", number, settings.evaluate_fraction, minimum, rank, lambda _: arguments, read_evaluation)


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

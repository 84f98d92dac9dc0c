"""The round loop, and the line that it writes for each round."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from meadow.aggregation.pipeline import Accumulator, Stages
from meadow.protocol.replies import Result
from meadow.rounds.evaluate_only import EvaluateOnly
from meadow.rounds.metrics import Meter, Pooled, merge, pool, summed_states
from meadow.rounds.participants import Participants
from meadow.rounds.report_data import discard_other_rounds, record_baseline, record_confusion
from meadow.rounds.round_task import EvaluationTask, RoundTask, TrainingTask
from meadow.rounds.run_config import RunConfig
from meadow.rounds.server_model import ServerModel
from meadow.runs.checkpoints import Checkpoint
from meadow.runs.history import History, Progress

Line = dict[str, Any]


def run_rounds(
    config: RunConfig,
    current: Checkpoint,
    participants: Participants,
    evaluate_only: EvaluateOnly,
    model: ServerModel,
    history: History,
    meter: Meter,
    importance_of: Callable[[str], float] | None = None,
) -> Checkpoint:
    """Train from `current` to the last round, or until `patience` runs out, and return that round's checkpoint.

    One message asks a device to evaluate round N and to train round N+1, since both start from the same weights.
    """
    last, strategy, stages = config.settings.rounds, config.aggregation, Stages(config.stages, current)
    lines = Lines(config, participants, model, history, meter)
    current = stages.current  # the same weights, but stored once for both
    while history.last_line["round"] < last and not history.has_stalled():
        training = TrainingTask(config, current) if current.round < last else None
        accumulator = Accumulator(len(current.weights), strategy.mean_only, importance_of, config.run.path)

        if history.last_line["round"] < current.round:  # the current weights have no score yet
            evaluation = EvaluationTask(config, current)
            accumulator.add(participants.ask(evaluation, stages, alongside=training))
            small_devices = evaluate_only.entries(current) if participants.devices.evaluators else {}
            history.add_line(lines.after_evaluation(current, evaluation, small_devices))

        if training and not history.has_stalled():
            accumulator.add(participants.ask(training, stages))  # asks nobody if the quorum is already there
            if training.is_skipped:  # secure aggregation could not repeat the round after a restart
                stepped = replace(current, round=training.round, weights=current.weights.copy())
            else:
                stepped = strategy.advance(current, stages.combine(accumulator), in_place=True)
            current = stages.advance(replace(stepped, line=lines.after_training(current, training)))
            del stepped  # a second copy of the weights
            for notice in stages.notices():
                Progress(config.run).notice(notice)
            history.add_checkpoint(current)
    return current


@dataclass(frozen=True)
class Lines:
    """Writes a round's line for rounds.jsonl in two halves. The first half waits in the round's checkpoint."""

    config: RunConfig
    participants: Participants
    model: ServerModel
    history: History
    meter: Meter

    def after_training(self, before: Checkpoint, training: TrainingTask) -> Line:
        results = self._pooled(training, before).to_json("train_") | self._steps_so_far(before, training)
        line = {
            "round": training.round,
            "seconds": self.history.lap(),
            "metrics": {},
            "server_metrics": {},
            "train_metrics": {},
            "devices": {name: {"train": entry} for name, entry in self.participants.outcomes(training).items()},
        }
        skipped = {"skipped": True, "trained_in": before.trained_in} if training.is_skipped else {}
        return self.meter.charge(line | results | skipped)

    def after_evaluation(self, current: Checkpoint, evaluation: EvaluationTask, evaluate_only: Line) -> Line:
        """Return the whole line. `evaluate_only` holds the entries of the devices that only evaluate."""
        devices = dict(current.line["devices"])
        for name, entry in self.participants.outcomes(evaluation).items():
            devices[name] = devices.get(name, {}) | {"evaluate": entry} | evaluate_only.get(name, {})
        line: Line = current.line | self.results(current, evaluation) | {"devices": dict(sorted(devices.items()))}
        if evaluation.is_final:  # no later round will count this time
            line["seconds"] = round(line["seconds"] + self.history.lap(), 3)
            line = self.meter.charge(line)
            self.record_for_report(evaluation)
        return line

    def results(self, current: Checkpoint, evaluation: EvaluationTask) -> Line:
        pooled = self._recorded(current) if evaluation.is_skipped else self._pooled(evaluation, current)
        return pooled.to_json() | {"server_metrics": self.model.evaluate(current)}

    def record_for_report(self, evaluation: EvaluationTask) -> None:
        if evaluation.is_skipped:
            discard_other_rounds(self.config.run, evaluation.round)
        results = [Result(evaluation.total)] if evaluation.total else evaluation.results.values()
        record_confusion(self.config.run, evaluation.round, results)
        record_baseline(self.config.run, evaluation.round, results)

    def _pooled(self, task: RoundTask, current: Checkpoint) -> Pooled:
        states = task.total.states if task.total else summed_states(task.figures())
        from_states = self.model.metric_results(current, states) if states else {}
        return (merge if task.total else pool)(task.figures(), from_states)

    def _recorded(self, current: Checkpoint) -> Pooled:
        """Return the metrics that an earlier line has for these very weights, if any."""
        line = next((each for each in self.config.run.read_rounds() if each["round"] == current.trained_in), {})
        return Pooled(line.get("metrics", {}), line.get("mean_of_devices", []))

    def _steps_so_far(self, before: Checkpoint, training: TrainingTask) -> dict[str, int]:
        """Move a learning-rate schedule on by the devices' mean number of steps, so that all start a round alike."""
        taken = [(each.steps, each.examples) for each in training.figures() if each.steps is not None]
        if not taken or self.config.is_0_2:
            return {}
        mean = sum(steps * examples for steps, examples in taken) / sum(examples for _, examples in taken)
        return {"steps": before.line.get("steps", 0) + round(mean)}

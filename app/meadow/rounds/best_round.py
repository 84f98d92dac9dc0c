"""`patience`: the round with the lowest test loss becomes the run's model."""

from meadow.aggregation.pipeline import Stages
from meadow.rounds.loop import Line, Lines
from meadow.rounds.participants import Participants
from meadow.rounds.round_task import EvaluationTask
from meadow.rounds.run_config import RunConfig
from meadow.runs.checkpoints import Checkpoint, Checkpoints, load_checkpoint
from meadow.runs.history import History, Progress


def best_round(
    config: RunConfig, last: Checkpoint, participants: Participants, lines: Lines, history: History
) -> tuple[Checkpoint, Line]:
    """Return the best round's checkpoint and results, or without `patience` the last round's.

    That round is evaluated again, on every device, and with what the report needs.
    """
    progress, settings, best = Progress(config.run), config.settings, last
    if settings.patience and (number := history.best_round()):
        best = load_checkpoint(Checkpoints(config.run.checkpoints).path(number))
    elif settings.patience:
        progress.notice("Warning: training.patience had no effect, since the model's test_step gives no loss")
    if (done := history.last_line["round"]) < settings.rounds:
        progress.notice(f"Stopping after round {done}: the test loss has not improved for {done - best.round} round(s)")
    evaluation = EvaluationTask(config, best, on_every_device=True)
    for _ in participants.ask(evaluation, Stages(config.stages, best)):  # an evaluation yields no updates
        pass
    lines.record_for_report(evaluation)
    return best, lines.results(best, evaluation)

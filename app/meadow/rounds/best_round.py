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
    """Return the best round's checkpoint and results.

    That round is evaluated again, as a last round is: on every device, and with what the report needs.
    """
    progress, settings, number = Progress(config.run), config.settings, history.best_round()
    if number is None:
        progress.notice("Warning: training.patience had no effect, since the model's test_step gives no loss")
    if number is None or number == settings.rounds:
        return last, history.last_line
    if (done := history.last_line["round"]) < settings.rounds:
        progress.notice(f"Stopping after round {done}: the test loss has not improved for {done - number} round(s)")
    best = load_checkpoint(Checkpoints(config.run.checkpoints).path(number))
    evaluation = EvaluationTask(config, best, is_final=True)
    for _ in participants.ask(evaluation, Stages(config.stages, best)):  # an evaluation yields no updates
        pass
    lines.record_for_report(evaluation)
    return best, lines.results(best, evaluation)

"""The released pieces of the round loop, over `meadow.rounds`."""

from typing import Any

from meadow.compat.aggregation import Shipping
from meadow.compat.devices import Exchange, Members
from meadow.compat.tasks import Duty, Job
from meadow.rounds import loop
from meadow.rounds.compare_local import compare_local
from meadow.rounds.evaluate_only import EvaluateOnly
from meadow.rounds.metrics import Meter
from meadow.rounds.participants import Participants
from meadow.rounds.server_model import ServerModel
from meadow.runs.checkpoints import Checkpoint
from meadow.runs.folder import RunFolder
from meadow.runs.history import History, Progress
from meadow.settings import Training


class Quorum(Participants):
    def __init__(self, members: Members, exchange: Exchange, settings: Training, progress: Progress) -> None:
        super().__init__(members, members, exchange, settings, progress)

    def reach(self, goal: Duty, shipping: Shipping, alongside: Duty | None = None) -> None:
        for _ in self.ask(goal, shipping, alongside):  # a Duty keeps its own updates
            pass

    def entries(self, duty: Duty) -> dict[str, dict[str, Any]]:
        return self.outcomes(duty)


class Scoring(EvaluateOnly):
    def __init__(self, job: Job, members: Members, exchange: Exchange, model: ServerModel, progress: Progress) -> None:
        super().__init__(job, members, exchange, model, progress)


def run_rounds(
    job: Job, current: Checkpoint, quorum: Quorum, scoring: Scoring, model: ServerModel, history: History, meter: Meter
) -> Checkpoint:
    return loop.run_rounds(job, current, quorum, scoring, model, history, meter)


def compare_with_alone(run: RunFolder, job: Job, final: Checkpoint, members: Members, exchange: Exchange) -> None:
    """Write the comparison to the folder of `job`, which is `run`."""
    compare_local(job, final, members.ready(), members.absent(), exchange)

"""Asking the devices under secure aggregation: they work as in a plain round, and then their results are summed."""

from collections.abc import Callable, Iterator

from meadow.aggregation.pipeline import Stages
from meadow.aggregation.secure.figures import MOST_CLASSES, Groups, Shapes, figures_from
from meadow.aggregation.secure.stage import Offer, OfferedFigures, mean_weight
from meadow.errors import MeadowError
from meadow.protocol.replies import Failure, Result, read_part
from meadow.rounds.admission import Admission
from meadow.rounds.failures import by_reason, too_few_devices
from meadow.rounds.participants import FAILURES_SHOWN, Participants, Updates
from meadow.rounds.round_task import RoundTask
from meadow.rounds.run_config import RunConfig
from meadow.rounds.secure.attempt import MOST_ATTEMPTS, Outcome, Summing, Terms, wrong_sum
from meadow.rounds.secure.journal import Journal
from meadow.runs.checkpoints import Checkpoint
from meadow.text import list_names
from meadow.trainer.wire import Packet

SKIPPED = Failure("skipped", "the round could not be summed again over the same devices")


class SecureParticipants(Participants):
    def __init__(self, config: RunConfig, admission: Admission, importance_of: Callable[[str], float] | None) -> None:
        super().__init__(admission.devices, admission, admission.exchange, config.settings, admission.progress)
        self._summing = Summing(config, admission.exchange, Journal(config.run.sums))
        self._importance_of = importance_of or (lambda name: 1.0)
        self._said: set[str] = set()
        if admission.schema and len(admission.schema.classes) > MOST_CLASSES:
            self._progress.notice(f"Secure aggregation leaves out a confusion matrix of over {MOST_CLASSES:,} classes")

    def ask(self, task: RoundTask, stages: Stages, alongside: RoundTask | None = None) -> Updates:
        """Ask devices until `task` has its sum or is skipped, and yield the mean of any updates as one update.

        `alongside` shares the sum if the same devices have done both.
        """
        current, attempts = stages.current, 0
        while task.minimum and not (task.total or task.is_skipped):
            if (attempts := attempts + 1) > MOST_ATTEMPTS:
                what = f"Round {task.round}: the secure sum failed {MOST_ATTEMPTS} times"
                raise too_few_devices(what, task.attempts.failures)
            if not self._gather(task, stages, alongside, is_first=attempts == 1):
                self._skip(task, current)
                break
            tasks = [task, alongside] if alongside and _can_share(task, alongside, current) else [task]
            outcome = self._summing.attempt(self._terms(tasks, current))
            self._count(tasks, outcome)
            if outcome.is_refused and len(tasks) == 1:
                self._skip(task, current)
            elif outcome.is_refused:
                alongside = None  # the refusal may be about only one of the two
            elif outcome.mean is not None and tasks[-1].total:
                yield "all", Result(tasks[-1].total, outcome.mean)

    def _record(self, task: RoundTask, name: str, reply: Packet | Failure, described: int) -> Result | Failure:
        return task.count(name, _read(reply, task.op), described)

    def _wait_limit(self, task: RoundTask) -> float:
        return min(self._settings.grace, self._settings.wait_limit) if task.only else self._settings.wait_limit

    def _gather(self, task: RoundTask, stages: Stages, alongside: RoundTask | None, is_first: bool) -> bool:
        """Have devices do the work. Return False if the round was summed before, over devices that are not all here."""
        for each in filter(None, (task, alongside)):
            if members := self._summing.journal.members(_round_of(each, stages.current), each.op):
                each.only, each.minimum = members, len(members)
        try:
            for _ in super().ask(task, stages, alongside if is_first else None):  # the devices hold their updates back
                pass
        except MeadowError as error:
            # Devices that have just refused to unmask would refuse in every round, so that is no reason to skip.
            if task.only is None or not (
                error.code == "too_few_devices" or (error.code == "devices_failed" and is_first)
            ):
                raise
        return task.met

    def _terms(self, tasks: list[RoundTask], current: Checkpoint) -> Terms:
        last, offers = tasks[-1], {task.op: _offers(task) for task in tasks}
        trained = last.results if last.op == "train" else {}
        weights = {name: mean_weight(each.figures, self._importance_of(name)) for name, each in trained.items()}
        activity, minimum = f"Round {last.round}/{self._settings.rounds}", max(task.minimum for task in tasks)
        return Terms(_round_of(last, current), current, offers, minimum, activity, weights)

    def _count(self, tasks: list[RoundTask], outcome: Outcome) -> None:
        """Take the devices that dropped out off the tasks, and give each task its sum, if there is one."""
        for line in [] if outcome.is_refused else by_reason(outcome.dropped, with_hints=True)[:FAILURES_SHOWN]:
            self._progress.notice(f"Round {tasks[-1].round}'s secure sum lost {line}")
        for task in tasks:
            for name, failure in outcome.dropped.items():
                del task.results[name]
                if not outcome.is_refused:
                    task.attempts.add(name, failure)
            if outcome.sums:
                self._take(task, outcome.sums[task.op])
            elif outcome.is_spent:
                task.results.clear()

    def _take(self, task: RoundTask, sums: Groups) -> None:
        if sums["size"]["examples"] != sum(each.figures.examples for each in task.results.values()):
            raise wrong_sum(f"Round {task.round}")
        task.total = figures_from(sums)
        offered = {name for offer in _offers(task).values() for name in _figure_names(offer.shapes)}
        if news := sorted(offered - {*_figure_names(sums)} - self._said):
            self._said.update(news)
            why = "a figure is summed only if every device in the sum has it"
            self._progress.notice(f"Warning: round {task.round} leaves out {list_names(news)}, since {why}")

    def _skip(self, task: RoundTask, current: Checkpoint) -> None:
        lacking = sorted((task.only or set()) - task.results.keys())
        without = f"without {list_names(lacking)}" if lacking else "over other devices"
        why = f"it was summed before, and a second sum {without} could show a single device's results"
        if task.op == "train" and task.round == self._settings.rounds and not current.trained_in:
            hint = "Bring the devices back or raise training.rounds, and carry on with --resume."
            raise MeadowError(f"Round {task.round} cannot be trained: {why}", hint, "too_few_devices")
        what = "training" if task.op == "train" else "evaluation, and any confusion matrix or baseline from it"
        self._progress.notice(f"Warning: skipping round {task.round}'s {what}: {why}")
        task.attempts.failures = dict.fromkeys(self.devices.described, SKIPPED) | task.attempts.failures
        task.results.clear()
        task.is_skipped = True


def _read(reply: Packet | Failure, part: str) -> Result | Failure:
    if isinstance(figures := read_part(reply, part, OfferedFigures), Failure):
        return figures
    if figures.examples < 1 or figures.offer.shapes.get("size") != {"examples": [], "mean_weight": []}:
        return Failure("rejected", "it has nothing to add to the sum", "Check its data.")
    return Result(figures)


def _round_of(task: RoundTask, current: Checkpoint) -> int:
    """Return the round of a task's sum. The same weights are scored under one round, even after a skipped one."""
    return current.round if task.op == "train" else current.trained_in


def _can_share(task: RoundTask, other: RoundTask, current: Checkpoint) -> bool:
    is_same_round = _round_of(task, current) == _round_of(other, current)
    return other.met and is_same_round and task.results.keys() == other.results.keys()


def _offers(task: RoundTask) -> dict[str, Offer]:
    return {name: each.figures.offer for name, each in task.results.items() if isinstance(each.figures, OfferedFigures)}


def _figure_names(groups: Groups | Shapes) -> Iterator[str]:
    return (group.partition("/")[2] or group for group in groups)

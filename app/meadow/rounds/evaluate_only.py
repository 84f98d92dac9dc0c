"""Has the devices that only evaluate score a round's model, as LiteRT. No round depends on them."""

from typing import Any

from meadow.errors import MeadowError
from meadow.protocol.replies import Failure, read_evaluation
from meadow.rounds.admission import Members
from meadow.rounds.exchange import Exchange
from meadow.rounds.round_task import NOT_SAMPLED
from meadow.rounds.run_config import Job
from meadow.rounds.server_model import ServerModel
from meadow.runs.checkpoints import Checkpoint
from meadow.runs.progress import Progress
from meadow.trainer.wire import Packet

EVALUATE_ONLY = Failure("evaluate_only", "it only evaluates")


class Scoring:
    def __init__(self, job: Job, members: Members, exchange: Exchange, model: ServerModel, progress: Progress) -> None:
        self._job, self._members, self._exchange, self._model, self._progress = job, members, exchange, model, progress
        self._inexpressible: Failure | None = None

    def entries(self, current: Checkpoint) -> dict[str, dict[str, Any]]:
        """Each one's part of the round's line."""
        settings, members = self._job.settings, self._members
        outcomes: dict[str, Any] = dict.fromkeys(members.evaluators, NOT_SAMPLED.to_json())
        if outcomes and (current.round % settings.evaluate_every == 0 or current.round == settings.rounds):
            absent = members.absent()
            outcomes |= {name: absent[name].to_json() for name in outcomes.keys() & absent}
            outcomes |= self._ask(sorted(outcomes.keys() - absent), current)
        return {name: {"train": EVALUATE_ONLY.to_json(), "evaluate": entry} for name, entry in outcomes.items()}

    def _ask(self, names: list[str], current: Checkpoint) -> dict[str, Any]:
        if not names:
            return {}
        if isinstance(request := self._request(current), Failure):
            return dict.fromkeys(names, request.to_json())
        requests = {
            name: Packet({"evaluate": request.header | self._job.evaluation(current.round, name)}, request.blobs)
            for name in names
        }
        activity = f"Round {current.round}/{self._job.settings.rounds}: scoring"
        replies = self._exchange.ask(requests, self._job.settings.deadline, activity)
        outcomes = {name: read_evaluation(reply) for name, reply in replies}
        return {
            n: each.to_json() if isinstance(each, Failure) else each.figures.to_json() for n, each in outcomes.items()
        }

    def _request(self, current: Checkpoint) -> Packet | Failure:
        if self._inexpressible:
            return self._inexpressible
        try:
            return self._model.as_litert(current)
        except MeadowError as error:
            self._progress.notice(f"Devices that only evaluate are left out: {error.message}. {error.hint}")
            failure = Failure("not_converted", error.message, error.hint)
            self._inexpressible = None if error.code == "export_failed" else failure  # a crash may not recur
            return failure

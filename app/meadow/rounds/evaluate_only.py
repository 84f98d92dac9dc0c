"""Has the devices that only evaluate score a round's model, as LiteRT or ONNX. No round depends on them."""

from typing import Any

from meadow.errors import MeadowError
from meadow.protocol.replies import Failure, read_evaluation
from meadow.protocol.requests import Request
from meadow.rounds.exchange import Exchange
from meadow.rounds.participants import Devices
from meadow.rounds.round_task import NOT_SAMPLED, evaluate_request
from meadow.rounds.run_config import RunConfig
from meadow.rounds.server_model import ServerModel
from meadow.runs.checkpoints import Checkpoint
from meadow.runs.history import Progress
from meadow.trainer.wire import Packet

EVALUATE_ONLY = Failure("evaluate_only", "it only evaluates")


class EvaluateOnly:
    def __init__(
        self, config: RunConfig, devices: Devices, exchange: Exchange, model: ServerModel, progress: Progress
    ) -> None:
        self._config, self._devices, self._exchange = config, devices, exchange
        self._model, self._progress = model, progress
        self._not_convertible: Failure | None = None

    def entries(self, current: Checkpoint) -> dict[str, dict[str, Any]]:
        """Return each such device's part of the round's line. Ask them only if the round is due for it."""
        settings = self._config.settings
        outcomes: dict[str, Any] = dict.fromkeys(self._devices.evaluators, NOT_SAMPLED.to_json())
        if outcomes and (current.round % settings.evaluate_every == 0 or current.round == settings.rounds):
            absent = self._devices.absent()
            outcomes |= {name: absent[name].to_json() for name in outcomes.keys() & absent}
            outcomes |= self._ask(sorted(outcomes.keys() - absent), current)
        return {name: {"train": EVALUATE_ONLY.to_json(), "evaluate": entry} for name, entry in outcomes.items()}

    def _ask(self, names: list[str], current: Checkpoint) -> dict[str, Any]:
        if not names:
            return {}
        if isinstance(converted := self._convert(current), Failure):
            return dict.fromkeys(names, converted.to_json())
        settings, requests = self._config.settings, {}
        for name in names:
            evaluate = evaluate_request(self._config, current.round, name).model_copy(update=converted.header)
            requests[name] = Request(evaluate=evaluate, blobs=converted.blobs)
        replies = self._exchange.ask(requests, settings.deadline, f"Round {current.round}/{settings.rounds}: scoring")
        outcomes = {name: read_evaluation(reply) for name, reply in replies}
        return {
            name: (each if isinstance(each, Failure) else each.figures).to_json() for name, each in outcomes.items()
        }

    def _convert(self, current: Checkpoint) -> Packet | Failure:
        if self._not_convertible:
            return self._not_convertible
        try:
            return self._model.as_litert(current)
        except MeadowError as error:
            self._progress.notice(f"Devices that only evaluate are left out: {error.message}. {error.hint}")
            failure = Failure("not_converted", error.message, error.hint)
            self._not_convertible = None if error.code == "export_failed" else failure  # a crash may not recur
            return failure

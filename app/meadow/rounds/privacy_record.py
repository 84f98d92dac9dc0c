"""Keeps `privacy` in run.json up to date with what the devices report that they have spent."""

from collections.abc import Iterator
from typing import Any

from pydantic import ValidationError

from meadow.privacy.accountant import ROUNDING
from meadow.privacy.group import examples_per_row, group_epsilon
from meadow.privacy.spending import Spending
from meadow.protocol.replies import Failure
from meadow.rounds.run_config import RunConfig
from meadow.runs.history import Progress
from meadow.text import list_names
from meadow.trainer.wire import Packet

Replies = Iterator[tuple[str, Packet | Failure]]


class PrivacyRecord:
    """A device's figures cover the whole run, so they only grow, even where a resume goes back some rounds."""

    def __init__(self, config: RunConfig, progress: Progress) -> None:
        assert config.settings.privacy
        self._run, self._progress, self._delta = config.run, progress, config.settings.privacy.delta
        before = self._run.read().get("privacy", {})
        self._devices: dict[str, dict[str, Any]] = dict(before.get("devices", {}))
        self._examples_per_row = max(examples_per_row(config.settings), before.get("examples_per_row", 1))
        # A resume that is signed does not vouch for the rounds before it.
        self._was_unsigned = "signature" not in self._run.read() or before.get("unsigned", False)
        self._too_large: list[str] = []  # devices that are new to the record, and too large for the delta
        self._is_saved = False

    def spent_by(self, name: str) -> float | None:
        return self._devices.get(name, {}).get("epsilon")

    def noting(self, replies: Replies) -> Replies:
        """Pass an exchange's replies on. Their figures are on disk before a checkpoint can hold their updates."""
        try:
            for name, reply in replies:
                yield name, self._note(name, reply)
                del reply  # before the next arrives
        finally:
            self._save()

    def _note(self, name: str, reply: Packet | Failure) -> Packet | Failure:
        """Take a reply's figures, and return the reply. An update that comes without figures is rejected."""
        if isinstance(reply, Failure) or not reply.header.keys() & {"privacy", "train"}:
            return reply
        try:
            spending = Spending.model_validate(reply.header.get("privacy"))
        except ValidationError:
            return Failure("rejected", "its reply does not say what privacy it has spent", "Run fleet deploy.")
        entry, before = spending.entry(self._delta), self.spent_by(name)
        if entry["epsilon"] < (before or 0) - ROUNDING or ("train" in reply.header and not spending.history):
            return Failure("rejected", "it reports less privacy spent than it has used", "Check its privacy ledger.")
        if before is None and self._delta * spending.examples > 1:
            self._too_large.append(name)
        if entry != self._devices.get(name):
            self._devices[name], self._is_saved = entry, False
        return reply

    def _save(self) -> None:
        if self._too_large:
            self._progress.notice(
                f"Warning: training.privacy.delta is {self._delta:g}, which is above 1 / the number of examples on "
                f"{list_names(sorted(self._too_large))}. Such a delta allows whole examples to leak. Lower it."
            )
            self._too_large = []
        if not self._is_saved:
            epsilon = max((each["epsilon"] for each in self._devices.values()), default=0.0)
            devices = dict(sorted(self._devices.items()))
            more = self._of_a_row() | ({"unsigned": True} if self._was_unsigned else {})
            self._run.update(privacy={"epsilon": epsilon, "delta": self._delta, **more, "devices": devices})
            self._is_saved = True

    def _of_a_row(self) -> dict[str, Any]:
        if (size := self._examples_per_row) == 1:
            return {}
        epsilons = (
            group_epsilon(Spending.model_validate(each).charges, self._delta, size) for each in self._devices.values()
        )
        return {"examples_per_row": size, "row_epsilon": max(epsilons, default=0.0)}

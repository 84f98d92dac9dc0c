"""What a run writes to its folder as it goes: its finished rounds, and its progress."""

import json
import time
from collections.abc import Mapping
from typing import Any

from meadow.data.dataset import Findings
from meadow.data.description import NAMED
from meadow.files import append_json_line, end_last_line, update_json
from meadow.runs.checkpoints import Checkpoint, Checkpoints, load_checkpoint
from meadow.runs.folder import RunFolder
from meadow.runs.patience import Patience

NOW = "progress.json"
NOTICES = "notices.jsonl"


class Progress:
    """What a run is doing now, and its notices. They are files, so anyone can start to follow a run at any time."""

    def __init__(self, run: RunFolder) -> None:
        self._logs = run.logs
        self._shown = ""
        end_last_line(self._logs / NOTICES)

    def show(self, activity: str, devices: Mapping[str, str]) -> None:
        text = json.dumps({"activity": activity, "devices": devices})
        if text != self._shown:
            draft = self._logs / f".{NOW}"  # not synced: it is of no use after a crash
            draft.write_text(text)
            draft.replace(self._logs / NOW)
            self._shown = text

    def notice(self, text: str) -> None:
        append_json_line(self._logs / NOTICES, {"time": time.time(), "text": text})

    def findings(self, whose: str, findings: Findings) -> None:
        if lines := findings.shortened(NAMED).lines():
            self.notice("\n".join(line if line.startswith(" ") else f"{whose}: {line}" for line in lines))


class History:
    """The checkpoints and the rounds' lines, written in an order that a crash cannot muddle.

    A round's checkpoint is written when it is trained, and its line when it is evaluated, one exchange later.
    """

    def __init__(self, run: RunFolder, keep: int, patience: int | None = None) -> None:
        self._run = run
        self._keep = keep
        self._checkpoints = Checkpoints(run.checkpoints)
        self._losses: dict[int, float] = {}
        self._patience = Patience(patience) if patience else None
        self._seconds = 0.0
        self.last_line: dict[str, Any] = {"round": 0}
        # The first round of a launch includes the start-up time, so that the lines add up to the run.
        self._lap_started = time.monotonic() - max(0, time.time() - run.read()["launched"])

    def recover(self, rounds: int, progress: Progress) -> Checkpoint:
        """Return the checkpoint to carry on from, and drop the lines of rounds that must be done again.

        Call `require_resumable` first, which refuses to drop more than a crash explains.
        """
        lines = self._run.read_rounds()
        checkpoint, damaged = self._checkpoints.newest(at_most=min(rounds, len(lines) + 1))
        checkpoint = checkpoint or load_checkpoint(self._run.initial)
        if self._run.rounds.exists() and len(self._run.rounds.read_bytes().splitlines()) > len(lines):
            progress.notice(f"The line of round {len(lines) + 1} is cut short: going back to round {checkpoint.round}")
        for number in damaged:
            progress.notice(f"The checkpoint of round {number} is damaged: going back to round {checkpoint.round}")
        del lines[checkpoint.round :]
        self._run.rewrite_rounds(lines)
        for line in lines:
            self._count(line)
        self._summarise()
        return checkpoint

    def lap(self) -> float:
        """Return the seconds since the last call."""
        started, self._lap_started = self._lap_started, time.monotonic()
        return round(self._lap_started - started, 3)

    def add_checkpoint(self, checkpoint: Checkpoint) -> None:
        checkpoint.save(self._checkpoints.path(checkpoint.round))
        self._checkpoints.keep_only(
            {self.best_round(), *range(checkpoint.round - self._keep + 1, checkpoint.round + 1)}
        )

    def add_line(self, line: dict[str, Any]) -> None:
        append_json_line(self._run.rounds, line)
        self._count(line)
        self._summarise()

    def best_round(self) -> int | None:
        """Return the round with the lowest test loss, of those that still have a checkpoint."""
        if self._patience:
            return self._patience.best
        kept = [number for number in self._checkpoints.rounds() if number in self._losses]
        return min(kept, key=self._losses.__getitem__, default=None)

    def has_stalled(self) -> bool:
        """Whether `patience` rounds have been evaluated since the best one."""
        return bool(self._patience and self._patience.has_run_out(self.last_line["round"]))

    def _count(self, line: dict[str, Any]) -> None:
        self.last_line = line
        self._seconds += line["seconds"]
        if (loss := (line["metrics"] or line["server_metrics"]).get("loss")) is not None:
            self._losses[line["round"]] = loss
        if self._patience and self._checkpoints.path(line["round"]).exists():
            self._patience.add(line)

    def _summarise(self) -> None:
        completed = self.last_line["round"]
        summary = {"rounds_completed": completed, "best_round": self.best_round(), "seconds": round(self._seconds, 3)}
        update_json(self._run.record, summary)

"""A device's record of the signed jobs that it has served, by which it refuses a replay. It needs no clock."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field

from meadow import formats
from meadow.errors import MeadowError
from meadow.files import write_bytes
from meadow.signing.job import Job, changed

HISTORY = "signed-jobs.json"
NOTICE = "schedule-notice.json"
MOST_REPEATS = 20  # of one request, which lost replies and restarts make the server send again
RESUME = "If the server was restored from a backup, fleet train --resume signs the run again."
SCHEDULE_AGAIN = "To go on with the schedule, run fleet schedule again."


class Stored(BaseModel):
    model_config = ConfigDict(extra="forbid")

    format: int = Field(formats.JOB_HISTORY, le=formats.JOB_HISTORY)


class ScheduleNotice(Stored):
    """Which schedule is in force. `fleet schedule` writes this on the device, over SSH."""

    job: str | None = None  # its digest, or None after --off
    signed_at: int = 0  # any other schedule that was signed before this has ended


class Schedule(BaseModel):
    job: str
    signed_at: int
    night: float
    notice: int  # the `signed_at` of the notice that the device had on that night


class CurrentRun(BaseModel):
    run: str
    job: str
    round: int = 0  # the last that was trained
    weights: str = ""  # the digest of the weights that it started from
    highest: int = 0
    redone: int = 0  # the rounds that were trained again from other weights, as after a damaged checkpoint
    asked: dict[str, int] = {}  # how often, by part
    finished: bool = False
    chosen: dict[str, Any] = {}  # what the server has made of the devices' data, and may not change

    def count(self, part: str) -> None:
        self.asked[part] = self.asked.get(part, 0) + 1
        if self.asked[part] > MOST_REPEATS:
            raise _replayed(f"the server has asked it {MOST_REPEATS} times for the same work ({part})", RESUME)

    def train(self, number: int, weights: str, kept_checkpoints: int) -> None:
        """Count a round. A server that has crashed asks again, and may go back as far as it keeps checkpoints."""
        if self.finished:
            raise _replayed(f"the run {self.run} has finished", RESUME)
        if (number, weights) != (self.round, self.weights):
            self.redone += number <= self.highest
            if self.redone > kept_checkpoints or number <= self.highest - kept_checkpoints:
                raise _replayed(f"it has reached round {self.highest}, and is asked for round {number}", RESUME)
            self.round, self.weights, self.highest, self.asked["train"] = number, weights, max(number, self.highest), 0
        self.count("train")

    def keep(self, key: str, value: Any) -> None:
        """Accept the first value that is not empty. It may be empty again only until training begins."""
        if value:
            self.chosen.setdefault(key, value)
        if (value or self.highest) and value != self.chosen.get(key, value):
            raise changed(key, value, self.chosen[key])


class History(Stored):
    runs: dict[str, int] = {}  # the `signed_at` of the last job that served each
    current: CurrentRun | None = None
    schedule: Schedule | None = None
    ended_schedules: list[str] = []

    def enter(self, job: Job, run: str, night: float | None, records: Path) -> CurrentRun:
        """Return the run's progress. A server trains one run at a time, so a new run or signature ends the last."""
        if self.current and (self.current.run, self.current.job) == (run, job.digest):
            return self.current
        if run in self.runs and (job.schedule or job.signed_at <= self.runs[run]):
            raise _replayed(f"a later job has taken the place of this one for {run}", RESUME)
        if job.schedule:
            assert night is not None
            self._begin_night(job, night, _read(records / NOTICE, ScheduleNotice))
        self.runs[run], self.current = job.signed_at, CurrentRun(run=run, job=job.digest)
        return self.current

    def has_seen_a_night_of(self, job: Job) -> bool:
        return self.schedule is not None and self.schedule.job == job.digest

    def _begin_night(self, job: Job, night: float, notice: ScheduleNotice) -> None:
        last, is_same = self.schedule, self.has_seen_a_night_of(job)
        newest = max(notice.signed_at, last.signed_at if last and not is_same else 0)
        is_outdated = job.signed_at <= newest or (last and is_same and last.notice != notice.signed_at)
        if job.digest in self.ended_schedules or (is_outdated and job.digest != notice.job):
            raise _replayed("its schedule was turned off, or a newer one has taken its place", SCHEDULE_AGAIN)
        if last and is_same and night <= last.night:
            raise _replayed("it has already served this night of the schedule, or a later one", SCHEDULE_AGAIN)
        if last and not is_same:
            self.ended_schedules.append(last.job)
        self.schedule = Schedule(job=job.digest, signed_at=job.signed_at, night=night, notice=notice.signed_at)


@contextmanager
def editing_history(records: Path) -> Iterator[History]:
    """Yield the history. If the block ends well, its changes are on disk before the device does any work."""
    history = _read(records / HISTORY, History)
    before = history.model_dump_json()
    yield history
    if (after := history.model_dump_json()) != before:
        records.mkdir(parents=True, exist_ok=True)
        write_bytes(records / HISTORY, after.encode())


Document = TypeVar("Document", bound=Stored)


def _read(path: Path, kind: type[Document]) -> Document:
    try:
        return kind.model_validate_json(path.read_bytes())
    except FileNotFoundError:
        return kind()
    except ValueError:
        hint = "Delete that file on the device. Each job that was signed before can then serve it once more."
        raise MeadowError(f"{path} is damaged, so it cannot tell a replayed job", hint, "damaged") from None


def _replayed(why: str, hint: str) -> MeadowError:
    return MeadowError(f"the job is replayed: {why}", hint, "replayed")

"""What `fleet dashboard` listens to, through `docker exec`: `python -m meadow.server.feed follow JSON`.

It only reads the state folder, and opens a file only when that has changed.
"""

import json
import signal
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from meadow.live.events import read_events
from meadow.live.publications import read_live
from meadow.live.schedule import read_schedule
from meadow.live.state import ServerState
from meadow.monitoring import presence
from meadow.process.exec_rpc import answer
from meadow.runs.feed import LatestRun, Message, RunFeed
from meadow.runs.record import UNFINISHED
from meadow.runs.tail import stamp
from meadow.server.desk import ONLINE, STATE
from meadow.server.roster import Roster

FOLLOW_FOR = 600  # Docker does not end an exec whose caller has gone
FOLLOW_A_RUN_FOR = 1800  # longer, since a round could show late while the next feed starts
ONLINE_FOR = 30.0  # the server rewrites its list of online devices at least every 5 s
EVENTS_SHOWN = 200


class Feed:
    def __init__(self, state: Path, online: Path) -> None:
        self._state, self._online = ServerState(state), online

    def follow(self, position: Sequence[Any] = (), viewer: str = "") -> Iterator[Message]:
        """Yield the whole state, and then its changes. Only the rounds before `position` are left out.

        A later feed for the same `viewer` ends this one, so that a bad connection does not pile feeds up.
        """
        latest, started = LatestRun(self._state.runs, on_server=True), time.monotonic()
        feed, marker = RunFeed(latest, position), self._online.with_name(f"meadow-feed-{Path(viewer).name}")
        with suppress(OSError):  # a full disk is worth watching too
            marker.touch()
        ours = stamp(marker)
        for message in feed.messages(lambda: self._survey(feed, latest)):
            if stamp(marker) != ours:
                return
            is_training = (feed.changes.values["record"] or {}).get("status") in UNFINISHED
            if time.monotonic() - started > (FOLLOW_A_RUN_FOR if is_training else FOLLOW_FOR):
                marker.unlink(missing_ok=True)
                yield message | {"is_last": True}
                return
            yield message

    def _survey(self, feed: RunFeed, latest: LatestRun) -> Message:
        state, changes = self._state, feed.changes
        message = changes.of_files("roster", [state.roster], Roster(state.roster).names)
        roster = changes.values["roster"]
        message |= changes.of_value("online", self._online_devices())
        message |= changes.of_value("damaged_runs", latest.damaged())
        message |= changes.of_files("live", [state.live, state.roster], lambda: read_live(state).summary(roster))
        message |= changes.of_files("schedule", [state.schedule_record], lambda: read_schedule(state).summary())
        message |= changes.of_files(
            "last_online", [state.path / presence.FILE], lambda: presence.read_offline_since(state)
        )
        return message | changes.of_files("events", [state.events], self._events)

    def _online_devices(self) -> list[str] | None:
        """Return None if the server's main process has stopped saying."""
        with suppress(OSError, ValueError):
            if time.time() - self._online.stat().st_mtime < ONLINE_FOR:
                return sorted(json.loads(self._online.read_bytes()))
        return None

    def _events(self) -> list[list[Any]]:
        return [[each["time"], each["kind"], each["text"]] for each in read_events(self._state)[0][-EVENTS_SHOWN:]]


if __name__ == "__main__":
    signal.alarm(FOLLOW_A_RUN_FOR + 60)  # ends the process even if it is stuck writing to a caller that has gone
    answer(lambda name: getattr(Feed(STATE, ONLINE), name))

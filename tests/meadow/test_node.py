"""When a node gives its trainer's memory back."""

from types import SimpleNamespace

import pytest

from meadow.client import node
from meadow.flower.node_api import Unreachable
from meadow.protocol.pacing import Pace


class Rested(BaseException):
    pass


def seconds_until_rest(monkeypatch, server_at):
    """`server_at` says for each time whether a run is on, or gives None if the server is away."""
    clock, api = SimpleNamespace(now=0), SimpleNamespace(run_is_on=False)

    def take(wait):
        clock.now += wait
        if server_at(clock.now) is None:
            raise Unreachable
        api.run_is_on = server_at(clock.now)

    def rest():
        raise Rested

    api.take = take
    monkeypatch.setattr(node, "time", SimpleNamespace(monotonic=lambda: clock.now, sleep=lambda _: None))
    heartbeat = SimpleNamespace(
        start=list, beat_now=list, note_poll=list, joined=SimpleNamespace(wait=bool), pace=Pace()
    )
    with pytest.raises(Rested):
        node.Node(api, heartbeat, None, {}, rest).run()
    return clock.now


@pytest.mark.parametrize(
    "server_at, seconds",
    [
        (lambda now: now <= 5000, 5035),  # however long the run leaves it out
        (lambda now: None if 100 < now < 400 else now <= 500, 535),
        (lambda now: now <= 100 or None, 1005),
    ],
)
def test_it_rests_after_a_run_and_not_in_a_short_outage(monkeypatch, server_at, seconds):
    assert seconds_until_rest(monkeypatch, server_at) == seconds

import itertools
import json
from contextlib import suppress
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from meadow import files
from meadow.runs.checkpoints import Checkpoints
from meadow.settings import Training
from meadow.strategies.catalogue import BUILT_IN
from tests.meadow.rounds.scripted import Board, FourWeights, PowerCut, Run

jobs = st.fixed_dictionaries(
    {
        "strategy": st.sampled_from(sorted(BUILT_IN)),
        "rounds": st.sampled_from([4, 3, 2, 1]),
        "fraction": st.floats(0.1, 1),
        "evaluate_fraction": st.floats(0, 1),
        "keep_checkpoints": st.integers(2, 3),
        "seed": st.integers(0, 1000),
    }
)
places = st.floats(0, 1, exclude_max=True)
# The write at which the power goes, how and where the newest checkpoint is hurt, and where the last line ends.
cuts = st.tuples(
    st.sampled_from(range(28, -1, -1)), st.sampled_from(["flip", "truncate", None]), places, st.none() | places
)


@pytest.fixture(scope="module")
def new_run(tmp_path_factory):
    def make(job):
        run = Run(tmp_path_factory.mktemp("run"))
        run.create("run", Training(grace=0.1, wait_limit=30, **job))
        return run

    with (
        patch("meadow.rounds.run.ServerModel", FourWeights),
        patch.object(files, "sync", lambda path: None),  # waiting for the disk would prove nothing here
    ):
        yield make


def boards():
    return {"a": Board(1, 10), "b": Board(0.3, 25), "c": Board(0.01, 7), "d": Board(-0.2, 3)}


def train_until(run, write):
    writes = itertools.count()

    def sync(path):
        if next(writes) == write:
            raise PowerCut

    with patch.object(files, "sync", sync), suppress(PowerCut):
        run.train(boards())


def damage_the_newest_checkpoint(run, how, place):
    if how and run.kept():
        path = Checkpoints(run.checkpoints).path(run.kept()[-1])
        if content := path.read_bytes():
            at = int(place * len(content))
            path.write_bytes(content[:at] + (bytes([content[at] ^ 0x55]) + content[at + 1 :] if how == "flip" else b""))


def tear_the_last_line(run, place):
    if place is not None and run.rounds.exists() and (lines := run.rounds.read_bytes().splitlines(keepends=True)):
        run.rounds.write_bytes(b"".join(lines[:-1]) + lines[-1][: int(place * len(lines[-1]))])


def story(run):
    # Not read_rounds, which stops at a doubled round and so would hide it.
    lines = [json.loads(line) | {"seconds": 0} for line in run.rounds.read_text().splitlines()]
    return run.weight(), lines, [run.read()[key] for key in ("rounds_completed", "model_round", "metrics")]


@settings(max_examples=settings().max_examples // 2)
@given(jobs, st.lists(cuts, min_size=1, max_size=4))
def test_power_cuts_and_damage_end_as_the_undisturbed_run(new_run, job, cuts):
    run = new_run(job)
    for write, how, place, line_place in cuts:
        train_until(run, write)
        damage_the_newest_checkpoint(run, how, place)
        tear_the_last_line(run, line_place)
    told = story(run.train(boards()))
    assert told == story(new_run(job).train(boards()))
    assert [line["round"] for line in told[1]] == list(range(1, job["rounds"] + 1))

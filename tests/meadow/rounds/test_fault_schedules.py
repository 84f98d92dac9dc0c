from collections import Counter
from dataclasses import replace

import pytest

from meadow.aggregation.pipeline import Accumulator
from meadow.runs.folder import RunFolder
from meadow.runs.history import History
from tests.meadow.rounds import secure_fault_simulator
from tests.meadow.rounds.fault_simulator import FAULTS, FaultyLink, simulate


def run_schedules(folders, seeds):
    return sum((simulate(seed, folders.mktemp("run")) for seed in seeds), Counter())


def test_a_hundred_schedules_lose_no_round_and_count_no_reply_twice(tmp_path_factory):
    happened = run_schedules(tmp_path_factory, range(100))
    assert {fault for fault in FAULTS if happened[fault] < 10} == set()


@pytest.mark.slow
def test_under_secure_aggregation_every_mean_is_right_and_no_round_is_unmasked_for_two_sets(tmp_path_factory):
    happened = sum(
        (secure_fault_simulator.simulate(seed, tmp_path_factory.mktemp("run")) for seed in range(100)), Counter()
    )
    assert {
        fault
        for fault in (*secure_fault_simulator.FAULTS, "server_kill", "power_cut", "skipped")
        if not happened[fault]
    } == set()


def test_a_seed_gives_the_same_run_again(tmp_path_factory):
    folders = [tmp_path_factory.mktemp("run") for _ in "12"]
    assert simulate(7, folders[0]) == simulate(7, folders[1])
    assert (folders[0] / "model.keras").read_text() == (folders[1] / "model.keras").read_text()


def add_the_first_twice(accumulator, results, add=Accumulator.add):
    add(accumulator, (results := list(results)) + results[:1])


def drop_the_last_round(history, rounds, progress, recover=History.recover):
    return recover(history, max(0, len(history._run.read_rounds()) - 1), progress)


def save_zeros(history, checkpoint, add=History.add_checkpoint):
    add(history, replace(checkpoint, weights=checkpoint.weights * 0))


@pytest.mark.parametrize(
    "owner, name, defect",
    [
        (Accumulator, "add", add_the_first_twice),
        (History, "recover", drop_the_last_round),
        (History, "add_checkpoint", save_zeros),
        (FaultyLink, "withdraw", lambda link: None),  # so a late reply reaches the next round
        (RunFolder, "rewrite_rounds", lambda run, lines: None),  # so a torn line stays
    ],
)
def test_a_planted_defect_is_found_and_its_seed_is_printed(tmp_path_factory, monkeypatch, owner, name, defect):
    monkeypatch.setattr(owner, name, defect)
    with pytest.raises(AssertionError, match=r"Seed (\d+) fails: .* --first \1 "):
        run_schedules(tmp_path_factory, range(100))

"""A board's weights rise by 1 a round, and its loss is their distance from 2. So round 2 is the best."""

import pytest

from fleet.config.resuming import has_more_to_do
from meadow.protocol.replies import Failure
from tests.meadow.rounds.scripted import Board, PowerCut


@pytest.mark.parametrize("others", [{}, {"keep_checkpoints": 2, "strategy": "median"}])
def test_a_run_that_stops_improving_ends_with_its_best_round(new_run, others):
    run = new_run(rounds=20, patience=3, **others).train({"a": Board()})
    record = run.read()
    assert run.weight() == 2
    assert (record["model_round"], record["rounds_completed"], record["stopped_early"]) == (2, 5, True)
    assert record["metrics"]["loss"] == 0
    assert "Stopping after round 5" in run.notices()
    assert max(run.kept()) == 5


def test_the_best_round_is_scored_on_every_device_for_the_report(new_run):
    boards = {name: Board() for name in "abc"}
    new_run(rounds=20, patience=1, max_evaluate_devices=1, evaluate_fraction=0.3).train(boards)
    assert [[each.get("confusion") for each in board.asked_to("evaluate")][-1] for board in boards.values()] == [
        True
    ] * 3


def test_the_best_round_is_the_model_even_if_the_rounds_run_out_first(new_run):
    record = new_run(rounds=4, patience=3).train({"a": Board()}).read()
    assert (record["model_round"], record["rounds_completed"], record["stopped_early"]) == (2, 4, False)


def test_a_run_that_keeps_improving_trains_every_round(new_run):
    run = new_run(rounds=4, patience=1).train({"a": Board(step=0.5)})
    assert (run.weight(), run.read()["model_round"]) == (2, 4)


@pytest.mark.parametrize("cut_at", range(2, 8))
def test_a_power_cut_changes_nothing(new_run, cut_at):
    def cut(request, reply):
        if len(board.requests) == cut_at:
            raise PowerCut
        return reply

    run, board = new_run(rounds=20, patience=2), Board(fault=cut)
    with pytest.raises(PowerCut):
        run.train({"a": board})
    assert run.train({"a": Board()}).weight() == 2
    assert run.read()["rounds_completed"] == 4


def test_only_more_patience_extends_a_run_that_stopped_early(new_run):
    run = new_run(rounds=20, patience=1).train({"a": Board()})
    assert not has_more_to_do(run.read(), run.settings().overridden({"rounds": 30}))
    assert has_more_to_do(run.read(), run.settings().overridden({"patience": 4}))
    assert run.train({"a": Board()}, patience=4).read()["rounds_completed"] == 6
    record = run.train({"a": Board()}, patience=None, rounds=7).read()
    assert record["model_round"] == 7 and "stopped_early" not in record


def test_a_hard_devices_absence_is_no_improvement(new_run):
    def hard(request, reply):
        if len(board.asked_to("evaluate")) == 4 and "evaluate" in request.header:
            return Failure("trainer_error", "it failed")
        if "evaluate" in reply.header:
            reply.header["evaluate"]["metrics"]["loss"] += 100
        return reply

    board = Board(fault=hard)
    run = new_run(rounds=20, patience=3).train({"easy": Board(), "hard": board})
    assert min(run.read_rounds(), key=lambda line: line["metrics"]["loss"])["round"] == 4
    assert run.weight() == 2


def test_every_round_is_evaluated_on_the_same_sample(new_run):
    run = new_run(rounds=20, patience=4, evaluate_fraction=0.2).train({name: Board() for name in "abcde"})
    asked = {
        name for line in run.read_rounds() for name, each in line["devices"].items() if "metrics" in each["evaluate"]
    }
    assert len(asked) == 1 and run.weight() == 2


def test_without_patience_a_resume_reports_on_the_last_round_again(new_run):
    run = new_run(rounds=4, patience=3).train({"a": Board()})
    run.train({"a": (board := Board())}, patience=None)
    assert (run.weight(), board.asked_to("evaluate")[-1]["confusion"]) == (4, True)

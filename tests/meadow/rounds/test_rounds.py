import json
import threading
import weakref

import numpy as np
import pytest

from meadow.protocol.replies import read_update
from meadow.rounds import round_task
from meadow.rounds.link import OFFLINE
from meadow.trainer.wire import Packet
from tests.meadow.rounds.scripted import Board


def silent(request, reply):
    return None


def failing(code, message):
    return lambda request, reply: Packet({"error": {"code": code, "message": message, "hint": "Mend it."}}, {})


def updating(weights=None, **figures):
    def fault(request, reply):
        if "train" in reply.header:
            reply.header["train"].update(figures)
            if weights is not None:
                reply.blobs["weights"] = np.array(weights, "<f4").tobytes()
        return reply

    return fault


def took_part(line, op="train"):
    return [name for name, device in line["devices"].items() if "examples" in device[op]]


def test_weights_and_metrics_are_averaged_by_examples(new_run):
    run = new_run().train({"a": Board(step=1, examples=30), "b": Board(step=5, examples=10)})
    assert run.weight() == 6
    assert [line["metrics"] for line in run.read_rounds()] == [{"loss": loss, "step": 2} for loss in (0, 2, 4)]
    assert run.read()["metrics"] == {"loss": 4, "step": 2}


def test_one_message_evaluates_a_round_and_trains_the_next(new_run):
    new_run().train({"a": (board := Board())})
    ops = [sorted(request.header.keys() & {"describe", "evaluate", "train"}) for request in board.requests]
    assert ops == [["describe"], ["train"], ["evaluate", "train"], ["evaluate", "train"], ["evaluate"]]


def test_schedules_reach_the_devices_in_the_round_they_name(new_run):
    schedules = {"epochs": {1: 1, 3: 4}, "batch_size": {1: 8, 2: 16}, "learning_rate": {1: 0.1, 2: 0.01}}
    new_run(**schedules, evaluate_steps={1: 5, 3: None}).train({"a": (board := Board())})
    asked = [(ask["epochs"], ask["batch_size"], ask["learning_rate"]) for ask in board.asked_to("train")]
    assert asked == [(1, 8, 0.1), (1, 16, 0.01), (4, 16, 0.01)]
    assert [ask["steps"] for ask in board.asked_to("evaluate")] == [5, 5, None]


def test_each_device_and_round_has_its_own_seed(new_run):
    new_run().train(boards := {"a": Board(), "b": Board()})
    assert len({ask["seed"] for board in boards.values() for ask in board.asked_to("train")}) == 6


def test_shares_are_sampled_by_seed_and_name_with_a_minimum(new_run):
    def sampled(names, seed):
        run = new_run(rounds=4, fraction=0.3, evaluate_fraction=0.1, min_evaluate_devices=2, seed=seed)
        lines = run.train({name: Board() for name in names}).read_rounds()
        assert {(len(took_part(line)), len(took_part(line, "evaluate"))) for line in lines} == {(3, 2)}
        return [tuple(took_part(line)) for line in lines]

    first = sampled("abcdefghij", seed=0)
    assert len(set(first)) > 1
    assert first == sampled("jihgfedcba", seed=0) != sampled("abcdefghij", seed=1)


def test_evaluation_can_be_left_out(new_run):
    run = new_run(evaluate_fraction=0).train({"a": (board := Board())})
    assert (run.weight(), run.read()["metrics"], board.asked_to("evaluate")) == (3, {}, [])


@pytest.mark.parametrize(
    "fault, reason",
    [
        (updating([1, np.nan, 1, 1]), "NaN or infinity"),
        (updating([1, 1, -np.inf, 1]), "NaN or infinity"),
        (updating([1, 1, 1]), "wrong shape: 3 weights, not 4"),
        (updating(examples=0), "no examples"),
        (updating(examples=-5), "no examples"),
        (updating(examples=1001), "claims 1,001 examples, and had 10"),
        (updating(examples=10**400), "malformed: train.examples"),
        (updating(metrics={"loss": float("nan")}), "loss is NaN"),
        (updating(metrics="fine"), "malformed: train.metrics"),
    ],
)
def test_a_bad_update_is_rejected_by_name_and_leaves_the_model_untouched(new_run, fault, reason):
    run = new_run().train({"good": Board(), "bad": Board(step=100, fault=fault)})
    assert run.weight() == 3
    for line in run.read_rounds():
        assert line["devices"]["bad"]["train"]["left_out"] == "rejected"
        assert reason in line["devices"]["bad"]["train"]["reason"]


def test_when_all_fail_the_run_fails_with_their_errors(new_run):
    boards = {"a": Board(fault=updating([np.nan] * 4)), "b": Board(fault=failing("trainer_error", "\x1b[2Jboom"))}
    record = (run := new_run().train(boards | {"never-came": Board(online=False)})).read()
    assert (record["status"], record["error"]["code"], run.model.exists()) == ("failed", "devices_failed", False)
    assert record["error"]["message"].splitlines()[1:] == ["  a: its weights hold NaN or infinity", "  b:  [2Jboom"]


def test_a_mistake_on_every_device_is_the_users_input(new_run):
    run = new_run().train({name: Board(fault=failing("input", "task.py:3: no")) for name in "ab"})
    assert run.read()["error"]["code"] == "input"
    assert "a, b: task.py:3: no" in run.read()["error"]["message"]


def test_a_model_whose_loss_is_not_a_number_is_no_success(new_run):
    def fault(request, reply):
        reply.header.get("evaluate", {"metrics": {}})["metrics"]["loss"] = float("nan")
        return reply

    run = new_run(rounds=1).train({"a": Board(fault=fault)})
    assert (run.read()["status"], run.model.exists()) == ("failed", False)


@pytest.mark.parametrize("deaths, status", [(2, "completed"), (3, "failed")])
def test_a_trainer_that_dies_is_asked_again_but_not_for_ever(new_run, deaths, status):
    def fault(request, reply):
        return failing("trainer_died", "killed")(request, reply) if len(board.asked_to("train")) <= deaths else reply

    board = Board(fault=fault)
    assert new_run().train({"a": board}).read()["status"] == status


def test_a_round_closes_at_its_deadline_with_a_quorum(new_run):
    run = new_run(rounds=1, deadline=0.2).train({"a": Board(), "slow": Board(fault=silent)})
    assert run.weight() == 1
    assert run.read_rounds()[0]["devices"]["slow"]["train"]["left_out"] == "late"


def test_too_few_devices_for_too_long_ends_the_run_resumably_and_names_them(new_run):
    def leave_in_round_three(request, reply):
        boards["b"].online = len(boards["b"].asked_to("train")) < 3
        return reply if boards["b"].online else OFFLINE

    boards = {"a": Board(), "b": Board(fault=leave_in_round_three)}
    record = (run := new_run(min_devices=2, wait_limit=0.3).train(boards)).read()
    assert (record["status"], record["error"]["code"], record["rounds_completed"]) == ("failed", "too_few_devices", 2)
    assert record["error"]["message"].endswith("b: it is offline")
    assert run.train({"a": Board(), "b": Board()}).weight() == 3


def test_a_paused_round_carries_on_without_redoing_finished_work(new_run):
    def drop_out_once(request, reply):
        return OFFLINE if len(boards["b"].asked_to("train")) == 1 else reply

    boards = {"a": Board(), "b": Board(step=3, fault=drop_out_once)}
    assert new_run(min_devices=2).train(boards).weight() == 6
    assert len(boards["a"].asked_to("train")) == 3


def test_the_start_waits_for_every_known_device_during_the_grace_period(new_run):
    boards = {"a": Board(), "b": Board(online=False)}
    threading.Timer(0.3, setattr, (boards["b"], "online", True)).start()
    assert took_part(new_run(grace=30).train(boards).read_rounds()[0]) == ["a", "b"]


def test_the_start_needs_its_own_minimum(new_run):
    run = new_run(min_start_devices=2, wait_limit=0.3).train({"a": Board(), "b": Board(online=False)})
    assert run.read()["error"]["message"] == "The run needs 2 device(s) to start:\n  b: it is offline"


def test_a_latecomer_joins_if_its_data_fits_and_is_refused_by_name_if_not(new_run):
    def bring_the_others(request, reply):
        boards["fits"].online = boards["odd"].online = True
        return reply

    boards = {"a": Board(fault=bring_the_others), "fits": Board(online=False), "odd": Board(classes=3, online=False)}
    lines = (run := new_run().train(boards)).read_rounds()
    assert [took_part(line) for line in lines] == [["a"], ["a", "fits"], ["a", "fits"]]
    assert lines[0]["devices"]["fits"]["train"]["left_out"] == "offline"
    assert "labels that the run has not: 2" in lines[2]["devices"]["odd"]["train"]["reason"]
    assert run.notices().count("Refused odd") == 1


def test_inputs_are_sent_once_and_again_on_a_miss(new_run):
    def lose_them_once(request, reply):
        return Packet({"missing_inputs": True}, {}) if len(board.requests) == 3 else reply

    board = Board(fault=lose_them_once)
    assert new_run().train({"a": board}).weight() == 3
    assert ["model" in request.blobs for request in board.requests] == [True, False, False, True, False, False]


class Preparing(Board):
    """It is ready once it has been asked so many times, and has been told the images' shape."""

    def __init__(self, asks, **more):
        super().__init__(**more)
        self.asks = asks

    def answer(self, request):
        if "describe" in request.header and not request.header["data"]["reading"]["image_shape"]:
            return Packet({"pending": {"image_shapes": [[9, 9, 3]]}}, {})
        self.asks -= 1
        return Packet({"pending": {"done": 0.5}}, {}) if self.asks > 0 else super().answer(request)


def test_the_start_waits_for_data_past_every_other_limit(new_run):
    run = new_run(deadline=0.1, wait_limit=0.1).train({"a": Board(), "b": Preparing(8, classes=3)})
    assert json.loads(run.schema.read_text())["classes"] == [0, 1, 2]
    assert "examples" in run.read_rounds()[0]["devices"]["b"]["train"]


def test_no_round_waits_for_a_latecomers_data(new_run):
    late = Preparing(4, online=False)
    run = new_run(rounds=8).train(
        {"a": Board(fault=lambda _, reply: setattr(late, "online", True) or reply), "b": late}
    )
    parts = [line["devices"]["b"]["train"].get("left_out") for line in run.read_rounds()]
    assert (parts[2], parts[-1]) == ("preparing", None)


def test_only_the_last_round_is_evaluated_on_more_than_the_most(new_run):
    lines = new_run(max_evaluate_devices=2).train({name: Board() for name in "abcde"}).read_rounds()
    assert [sum("examples" in each["evaluate"] for each in line["devices"].values()) for line in lines] == [2, 2, 5]


@pytest.mark.parametrize("strategy, held", [("fedavg", 1), ("fedadam", 1), ("median", 8)])
def test_a_mean_is_taken_with_one_update_in_memory(new_run, monkeypatch, strategy, held):
    alive, counts = [], []

    def read_and_count(reply, size):
        alive.append(weakref.ref((result := read_update(reply, size)).weights))
        counts.append(sum(each() is not None for each in alive))
        return result

    monkeypatch.setattr(round_task, "read_update", read_and_count)
    new_run(strategy=strategy).train({name: Board() for name in "abcdefgh"}).weight()
    assert max(counts) == held


@pytest.mark.parametrize("done, weight", [(1, 1), (0.25, 4 / 3), (1e-9, 2 / (1 + 0.1**0.5))])
def test_a_device_that_the_time_budget_cut_short_gets_more_say(new_run, done, weight):
    slow = Board(step=2, fault=updating(done=done))
    run = new_run(rounds=1, time_budget="30s").train({"fast": Board(step=0), "slow": slow})
    assert (run.weight(), slow.asked_to("train")[0]["time_budget"]) == (pytest.approx(weight), 30)
    assert run.read_rounds()[0]["devices"]["slow"]["train"]["done"] == done

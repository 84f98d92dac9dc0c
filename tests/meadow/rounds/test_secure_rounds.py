"""The rounds of a run with secure aggregation, on scripted boards."""

import json
import random
from dataclasses import replace

import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric import ec

from meadow import files
from meadow.keys import public_line
from meadow.pins import Pins
from meadow.rounds.link import OFFLINE
from meadow.runs.history import History
from meadow.trainer.wire import Packet
from tests.meadow.rounds.scripted import Board, PowerCut
from tests.meadow.rounds.secure_board import SecureBoard

STEPS = ("work", "advertise", "share", "mask", "unmask")
SECURE = {"secure_aggregation": True, "grace": 0.01}
TOO_HOT = Packet({"error": {"code": "too_hot", "message": "it is too hot", "hint": ""}}, {})


@pytest.fixture
def fleet(tmp_path, monkeypatch):
    """Board n has 10n examples, and adds n to each weight."""
    monkeypatch.setattr(files, "sync", lambda path: None)
    monkeypatch.setattr("meadow.rounds.participants.pause", lambda *_: 0.002)

    def make(count, **options):
        return {f"d{n}": SecureBoard(tmp_path / f"d{n}", n, 10 * n, **options) for n in range(1, count + 1)}

    return make


def mean_step(*numbers):
    return np.average(numbers, weights=numbers)


def once(board, step, fault):
    board.on[step] = lambda board, request: board.on.pop(step) and fault(board, request)


def restart(board, request):
    board.memory.clear()
    return board.honest(request)


def die(board, request):
    board.online = False
    return OFFLINE


def summed(line, part):
    return [name for name, device in line["devices"].items() if "examples" in device[part]]


def crash_once(monkeypatch, method, number):
    """Kill the server just before it stores this round's checkpoint or line."""
    original = getattr(History, method)

    def crash(history, stored):
        if (stored["round"] if method == "add_line" else stored.round) == number:
            monkeypatch.setattr(History, method, original)
            raise PowerCut
        original(history, stored)

    monkeypatch.setattr(History, method, crash)


def test_one_sum_serves_a_round_s_evaluation_and_the_next_one_s_training(new_run, fleet):
    run = new_run(**SECURE).train(boards := fleet(3))
    assert run.weight() == pytest.approx(3 * mean_step(1, 2, 3))
    assert boards["d1"].steps == ["describe", *STEPS * 4]
    assert run.read()["metrics"] == pytest.approx({"loss": 5, "step": mean_step(1, 2, 3)})


def test_a_third_of_nine_devices_drop_out_at_random_phases_and_the_weights_are_plain_fedavg_s(new_run, fleet):
    chance, boards, rounds, lost_in = random.Random(3), fleet(9), 5, set()
    plans = [{name: chance.choice(STEPS) for name in chance.sample(sorted(boards), 3)} for _ in range(rounds)]
    changes = {(name, n): np.float32([chance.gauss(0, 1) for _ in range(4)]) for name in boards for n in range(rounds)}

    def moved(name):
        def fault(request, reply):
            before, change = np.frombuffer(request.blobs["weights"], "<f4"), changes[name, round_of(request)]
            return Packet(reply.header, {"weights": (before + change).tobytes()})

        return fault

    def round_of(request):
        return request.header["train"]["batch_size"] - 1

    def dropping(name, step):
        def answer(board, request):
            board.round = round_of(request) if step == "work" else board.round
            if plans[board.round].get(name) != step:
                return board.honest(request)
            lost_in.add(step)
            return OFFLINE

        return answer

    for name, board in boards.items():
        board.fault, board.on = moved(name), {step: dropping(name, step) for step in STEPS}
    settings = {"rounds": rounds, "evaluate_fraction": 0, "batch_size": {n: n for n in range(1, rounds + 1)}}
    secure = new_run(**settings, **SECURE).train(boards)

    def plain_fault(name):  # a device that leaves after it has sent its vector is in the sum
        is_in = [plan.get(name, "unmask") == "unmask" for plan in plans]
        return lambda request, reply: moved(name)(request, reply) if is_in[round_of(request)] else OFFLINE

    plain = new_run(**settings).train({n: Board(examples=b.examples, fault=plain_fault(n)) for n, b in boards.items()})
    assert lost_in == set(STEPS) and secure.weight()
    assert json.loads(secure.model.read_text()) == pytest.approx(json.loads(plain.model.read_text()), abs=1e-6)


@pytest.mark.parametrize("step", ["mask", "unmask"])
def test_of_three_devices_one_restarts_and_only_it_trains_again(new_run, fleet, step):
    once((boards := fleet(3))["d2"], step, restart)
    assert new_run(rounds=1, **SECURE).train(boards).weight() == pytest.approx(mean_step(1, 2, 3))
    assert [len(board.asked_to("train")) for board in boards.values()] == [1, 1 if step == "unmask" else 2, 1]


def test_a_device_that_does_not_stay_up_keeps_private_files_and_answers_a_repeated_request_alike(new_run, fleet):
    def twice(board, request):
        first = board.honest(request)
        assert first == board.honest(request)
        folder = board.identity.records / "secure-sum"
        assert {file.name: file.stat().st_mode & 0o777 for file in folder.iterdir()} == {
            "results": 0o600,
            "secrets": 0o600,
        }
        return first

    (boards := fleet(3, stays_up=False))["d1"].on = dict.fromkeys(("advertise", "share", "mask"), twice)
    assert new_run(rounds=1, **SECURE).train(boards).weight() == pytest.approx(mean_step(1, 2, 3))
    assert not list(boards["d1"].identity.records.glob("secure-sum/*"))


def test_no_mask_hides_a_second_update(new_run, fleet):
    def train_again(board, request):
        first, board.step = board.honest(request), 100
        board.honest(board.requests[-1])
        assert board.honest(request).header["error"]["code"] == "restarted"
        return first

    once((boards := fleet(3))["d1"], "mask", train_again)
    assert new_run(rounds=1, **SECURE).train(boards).weight() == pytest.approx(mean_step(1, 2, 3))


def test_attempts_at_a_sum_end(new_run, fleet):
    (boards := fleet(3))["d2"].on["share"] = lambda board, request: OFFLINE
    error = new_run(**SECURE).train(boards).read()["error"]
    assert (error["code"], list(error["devices"])) == ("too_few_devices", ["d2"])
    assert "mask" not in boards["d1"].steps


def test_a_higher_training_min_devices_holds_for_the_sum(new_run, fleet):
    once((boards := fleet(4))["d4"], "mask", lambda board, request: OFFLINE)
    assert new_run(rounds=1, min_devices=4, **SECURE).train(boards).weight() == pytest.approx(mean_step(1, 2, 3, 4))


@pytest.mark.parametrize("step, reason", [(np.nan, "NaN"), (1e30, "more than the sum can hold")])
def test_a_device_whose_update_cannot_be_summed_drops_out_with_the_reason(new_run, fleet, step, reason):
    (boards := fleet(4))["d4"].step = step
    run = new_run(rounds=1, evaluate_fraction=0, **SECURE).train(boards)
    assert run.weight() == pytest.approx(mean_step(1, 2, 3))
    assert reason in run.read_rounds()[0]["devices"]["d4"]["train"]["reason"]


def test_a_large_change_is_summed_in_longer_words(new_run, fleet):
    (boards := fleet(3))["d3"].step = 1e7
    assert new_run(rounds=1, evaluate_fraction=0, **SECURE).train(boards).weight() == pytest.approx((1 + 4 + 3e7) / 6)


def test_the_loss_of_a_huge_device_costs_the_others_no_precision(new_run, fleet):
    for board in (boards := fleet(4)).values():
        board.step *= 1e-7
    boards["d4"].examples = 10**9
    once(boards["d4"], "mask", die)
    assert new_run(rounds=1, **SECURE).train(boards).weight() == pytest.approx(1e-7 * mean_step(1, 2, 3), 1e-6, 0)


def test_a_vector_of_noise_fails_the_run(new_run, fleet):
    def spoil(board, request):
        header, blobs = board.honest(request)
        return Packet(header, {"masked": bytes(len(blobs["masked"]))})

    (boards := fleet(3))["d1"].on["mask"] = spoil
    assert (run := new_run(**SECURE).train(boards)).read()["error"]["code"] == "wrong_sum" and not run.kept()


def test_each_figure_covers_the_minimum_of_devices(new_run, fleet):
    def with_own_metric(request, reply):
        reply.header.get("evaluate", {"metrics": {}})["metrics"]["own"] = 7
        return reply

    (boards := fleet(6))["d6"].test, boards["d5"].test = 0, 0
    for board in boards.values():
        board.fault = with_own_metric if board.step < 3 else board.fault
    run = new_run(rounds=2, evaluate_fraction=0.1, **SECURE).train(boards)
    (sample,) = {tuple(summed(line, "evaluate")) for line in run.read_rounds()}
    assert len(sample) == 3 and all(len(summed(line, "train")) == 6 for line in run.read_rounds())
    assert run.read()["metrics"].keys() == {"loss", "step"} and run.notices().count("leaves out own") == 1


def test_too_few_devices_with_test_data_are_refused_and_so_is_a_board_that_only_evaluates(new_run, fleet):
    def as_evaluator(board, request):
        (reply := board.honest(request)).header["describe"]["evaluate_only"] = True
        return reply

    (boards := fleet(4))["d3"].test, boards["d4"].on["describe"] = 0, as_evaluator
    run = new_run(**SECURE).train(boards)
    assert run.read()["error"]["message"].startswith("2 device(s) have test examples")
    assert "Refused d4: it only evaluates" in run.notices()
    assert run.train(boards, evaluate_fraction=0).weight() and set(boards["d4"].steps) == {"describe"}


@pytest.mark.parametrize("method, number", [("add_line", 1), pytest.param("add_checkpoint", 2, marks=pytest.mark.slow)])
def test_a_round_that_was_unmasked_is_repeated_by_the_same_devices(new_run, fleet, monkeypatch, method, number):
    run, boards = new_run(**SECURE), fleet(4)
    boards["d4"].online = False
    crash_once(monkeypatch, method, number)
    with pytest.raises(PowerCut):
        run.train(boards)
    boards["d4"].online = True
    assert run.train(boards).weight() == pytest.approx(2 * mean_step(1, 2, 3) + mean_step(1, 2, 3, 4))


@pytest.mark.parametrize("has_journal", [True, pytest.param(False, marks=pytest.mark.slow)])
@pytest.mark.parametrize("method, number", [("add_line", 1), ("add_checkpoint", 2)])
def test_without_one_of_them_it_is_skipped(new_run, fleet, monkeypatch, method, number, has_journal):
    run, boards = new_run(**SECURE), fleet(4)
    crash_once(monkeypatch, method, number)
    with pytest.raises(PowerCut):
        run.train(boards)
    boards["d4"].online = False
    if not has_journal:
        run.sums.write_text('{"round": 1, "parts": ["train"], "devices": 3}\n{"rou')
    assert run.train(boards).weight() == pytest.approx(mean_step(1, 2, 3, 4) + mean_step(1, 2, 3))
    first, second, third = run.read_rounds()
    assert [line.get("skipped") for line in (first, second, third)] == [None, True, None]
    assert second["metrics"] == first["metrics"] and not summed(second, "evaluate")  # the difference would be d4's
    assert bool(first["metrics"]) == (method == "add_checkpoint") and "skipping round 2's training" in run.notices()


def test_a_run_whose_only_round_would_be_skipped_fails(new_run, fleet, monkeypatch):
    run, boards = new_run(rounds=1, **SECURE), fleet(4)
    crash_once(monkeypatch, "add_checkpoint", 1)
    with pytest.raises(PowerCut):
        run.train(boards)
    boards["d4"].online = False
    assert run.train(boards).read()["error"]["message"].startswith("Round 1 cannot be trained")
    assert run.train(boards, rounds=2).weight() == pytest.approx(mean_step(1, 2, 3))


@pytest.mark.parametrize("leaves", [pytest.param(False, marks=pytest.mark.slow), True])
def test_patience_follows_the_pooled_loss_and_scores_the_best_round_on_the_same_devices(new_run, fleet, leaves):
    for board in (boards := fleet(4)).values():
        board.step = 1
    if leaves:
        boards["d4"].on["work"] = lambda board, request: (SecureBoard.honest if "train" in request.header else die)(
            board, request
        )
    run = new_run(rounds=9, patience=2, **SECURE)
    run.confusion.write_text('{"format": 1, "round": 9, "cells": []}')
    assert run.train(boards).confusion.exists() != leaves
    assert (run.weight(), run.read()["rounds_completed"], run.read()["metrics"]["loss"]) == (2, 4, 0)
    assert ("skipping round 2's evaluation" in run.notices()) == leaves


def test_signed_jobs_add_the_confirm_phase(new_run, fleet):
    run, boards = new_run(rounds=1, **SECURE), fleet(3)
    keys = {name: ec.generate_private_key(ec.SECP256R1()) for name in boards}
    roster = {name: public_line(key).decode() for name, key in keys.items()}
    for name, board in boards.items():
        board.identity = replace(
            board.identity, pins=Pins(device=name, signed_jobs=True, roster=roster), key=keys[name]
        )
    once(boards["d1"], "confirm", restart)
    run.update(signature={"job": "", "signature": ""})
    assert run.train(boards).weight() == pytest.approx(mean_step(1, 2, 3))
    assert boards["d2"].steps[-3:] == ["mask", "confirm", "unmask"]


@pytest.mark.parametrize(
    "step, part, change, code",
    [
        ("advertise", "session", {"round": 7}, "rejected"),
        ("advertise", "session", {"min_devices": 3}, "too_few_peers"),
        ("mask", "layout", {"divisor": 1e9}, "other_weights"),
        ("mask", "layout", {"divisor": 1}, "overflow"),
        ("mask", "layout", {"parts": {"train": {"means/other": {"total": []}}}}, "rejected"),
    ],
)
def test_a_device_refuses_other_terms_than_its_peers(new_run, fleet, step, part, change, code):
    def changed(board, request):
        asked = request.header["secure_sum"]
        return board.honest(Packet(request.header | {"secure_sum": asked | {part: asked[part] | change}}, {}))

    (boards := fleet(5))["d5"].on[step] = changed
    run = new_run(rounds=1, **SECURE | {"secure_aggregation": {"min_devices": 4}, "evaluate_fraction": 0}).train(boards)
    assert run.read_rounds()[0]["devices"]["d5"]["train"]["left_out"] == code
    assert run.weight() == pytest.approx(mean_step(1, 2, 3, 4))


def test_a_refusal_to_unmask_fails_the_run_by_its_name(new_run, fleet):
    def ask_for_both(board, request):
        request.header["secure_sum"]["message"]["dropped"] = ["d1"]
        return board.honest(request)

    for board in (boards := fleet(3)).values():
        board.on["unmask"] = ask_for_both
    assert new_run(**SECURE).train(boards).read()["error"]["devices"]["d2"]["left_out"] == "both_shares"


def test_a_device_that_got_other_weights_adds_nothing(new_run, fleet):
    def other_weights(board, request):
        return board.honest(Packet(request.header, request.blobs | {"weights": np.ones(4, "<f4").tobytes()}))

    once((boards := fleet(4))["d4"], "work", other_weights)
    run = new_run(rounds=1, **SECURE).train(boards)
    assert run.read_rounds()[0]["devices"]["d4"]["train"]["left_out"] == "other_weights"
    assert run.weight() == pytest.approx(mean_step(1, 2, 3))


def test_a_device_that_got_another_place_in_the_learning_rates_schedule_adds_nothing(new_run, fleet):
    """If the others' rate had decayed to 0, the sum would be its update."""

    def from_the_start(board, request):
        return board.honest(request._replace(header=request.header | {"train": board.asked_to("train")[0]}))

    def with_steps(request, reply):
        reply.header["train"]["steps"] = 7
        return reply

    boards = fleet(4, fault=with_steps)
    once(boards["d4"], "unmask", lambda board, request: board.on.update(work=from_the_start) or board.honest(request))
    run = new_run(rounds=2, evaluate_fraction=0, **SECURE).train(boards)
    assert run.read_rounds()[1]["devices"]["d4"]["train"].get("left_out") == "other_weights"
    assert run.weight() == pytest.approx(mean_step(1, 2, 3, 4) + mean_step(1, 2, 3))


def test_a_device_that_overheats_in_training_still_adds_its_update_and_a_short_one_counts_more(new_run, fleet):
    def cut_short(request, reply):
        reply.header["train"] |= {"done": 0.25, "stopped_by": "too_hot"}
        return reply

    run, boards = new_run(rounds=2, evaluate_fraction=0, **SECURE), fleet(4)
    run.update(limits={"d4": {"temperature": 70}})
    boards["d4"].fault = cut_short
    boards["d4"].on["work"] = lambda board, request: TOO_HOT if "mask" in board.steps else board.honest(request)
    assert run.train(boards).weight() == pytest.approx(
        np.average([1, 2, 3, 4], weights=[1, 2, 3, 8]) + mean_step(1, 2, 3)
    )
    assert "Sitting out: d4: it got too hot while it trained" in run.notices()

"""A run says once that frozen layers are cached, and once why they are not."""

import json

from tests.meadow.rounds.scripted import Board

FULL = {"cached": False, "reason": "the disk is full", "hint": "Free some space there."}


def board(front, from_round=1):
    def report(request, reply):
        for part in reply.header.values():
            part["front"] = front if len(device.asked_to("train")) >= from_round else {"cached": True}
        return reply

    return (device := Board(fault=report))


def said(run):
    return [text for line in run.notices().splitlines() if "frozen" in (text := json.loads(line)["text"])]


def test_each_state_is_said_once_when_it_first_occurs(new_run):
    run = new_run(rounds=4).train({"a": board({"cached": True}), "b": board(FULL, 2), "c": board(FULL, 2)})
    assert said(run) == [
        "The frozen layers' outputs are cached on a, b, c",
        "The frozen layers' outputs are not cached on b, c: the disk is full. Free some space there.",
    ]
    devices = run.read_rounds()[-1]["devices"]
    assert devices["a"]["train"]["front"] == {"cached": True}
    assert devices["b"]["evaluate"]["front"] == {"cached": False, "reason": "the disk is full"}


def test_a_state_is_read_from_an_evaluation_too(new_run):
    def report(request, reply):
        if reply.header.keys() >= {"evaluate", "train"}:
            reply.header["evaluate"]["front"] = FULL
        return reply

    assert len(said(new_run(rounds=2).train({"a": Board(fault=report), "b": Board()}))) == 1


def test_a_model_without_frozen_layers_gets_no_notice(new_run):
    run = new_run(rounds=2).train({"a": Board(), "b": Board()})
    assert not said(run) and "front" not in run.read_rounds()[-1]["devices"]["a"]["train"]

"""Devices that only evaluate. tests/lab/ runs them on LiteRT."""

import numpy as np
import pytest

from meadow.errors import InputError
from meadow.trainer.predictions import class_scores, value_scores
from meadow.trainer.wire import Packet
from tests.meadow.rounds.scripted import Board, FourWeights


class Small(Board):
    def answer(self, request):
        reply = super().answer(request)
        if "describe" in reply.header:
            reply.header["describe"]["evaluate_only"] = True
        return reply


def test_they_score_every_few_rounds_and_in_the_last_and_move_no_figure(new_run, monkeypatch):
    monkeypatch.setattr(FourWeights, "as_litert", lambda _, at: Packet({}, {"weights": at.weights.tobytes()}), False)
    run = new_run(rounds=5, evaluate_every=2).train({"a": Board(), "zero": (zero := Small(step=9, examples=99))})
    lines = run.read_rounds()
    assert [line["round"] for line in lines if "metrics" in line["devices"]["zero"]["evaluate"]] == [2, 4, 5]
    assert (zero.asked_to("train"), run.weight(), {line["metrics"]["step"] for line in lines}) == ([], 5, {1})


def test_they_count_towards_no_minimum(new_run):
    run = new_run(min_devices=2, wait_limit=0.3).train({"a": Board(), "zero": Small()})
    assert run.read()["error"]["code"] == "too_few_devices"


def test_a_model_that_litert_cannot_express_is_told_once_and_trains_on(new_run, monkeypatch):
    def refuse(model, checkpoint):
        raise InputError("the layer 'odd' cannot be converted", "Use another.")

    monkeypatch.setattr(FourWeights, "as_litert", refuse, False)
    run = new_run(evaluate_every=1).train({"a": Board(), "zero": Small()})
    assert (run.weight(), run.notices().count("the layer 'odd'")) == (3, 1)


@pytest.mark.parametrize(
    "outputs, logits",
    [
        ([[0.8, 0.2], [0.6, 0.4]], False),
        (np.log([[8, 2], [6, 4]]), True),
        ([0.2, 0.4], False),
        (np.log([[2 / 8], [4 / 6]]), True),
    ],
)
def test_each_kind_of_output_is_scored_alike(outputs, logits):
    assert class_scores(outputs, [0, 1], logits) == pytest.approx({"accuracy": 0.5, "cross_entropy": -np.log(0.32) / 2})
    assert value_scores([[1], [5]], np.array([2, 2])) == {"mae": 2, "mse": 5}

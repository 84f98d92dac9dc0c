"""The round loop holds few copies of a large model, and working in pieces changes no bit of the result."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from meadow.aggregation import piecewise_step, pipeline
from meadow.aggregation.pipeline import Aggregation, Stages
from meadow.aggregation.secure.changes import change_between, changed
from meadow.aggregation.secure.layout import Layout
from meadow.rounds.run import execute_run
from meadow.runs.checkpoints import Checkpoint
from meadow.settings import Strategy
from meadow.strategies import Update, fedavg
from meadow.strategies.catalogue import BUILT_IN
from meadow.strategies.fedavg import RunningMean
from tests.meadow.rounds.scripted import Board, FourWeights, ScriptedLink
from tests.memory import peak_bytes

LARGE = pipeline.STEP_IN_PIECES_FROM
MIXED = [
    {"kind": kind, "shape": [size]}
    for kind, size in [("trainable", 9), ("frozen", 5), ("trainable", 14), ("statistic", 8), ("trainable", 9)]
]


class OneReplyAtATime(ScriptedLink):
    def send(self, requests, limit):
        self.requests = dict(requests)

    def poll(self, wait):
        for name in list(self.requests):
            yield name, self.boards[name].answer(self.requests.pop(name))
            self.boards[name].requests.clear()


class LargeBoard(Board):
    """Makes its reply with no temporary array, so that only the server's copies count."""

    def __init__(self, seed, done):
        super().__init__(examples=10 + seed)
        self.trained, self.done = np.random.default_rng(seed).normal(1, 0.01, LARGE).astype("f4"), done

    def answer(self, request):
        one_weight = {name: blob[:4] for name, blob in request.blobs.items()}
        reply = super().answer(request._replace(blobs=one_weight))
        if "train" in reply.header:
            reply.header["train"]["done"], reply.blobs["weights"] = self.done, self.trained.tobytes()
        return reply


@pytest.mark.parametrize(
    "strategy, done, copies",
    [
        ("fedavg", 1, 4),  # the weights, a reply, and the sum in float64
        ("fedavg", 0.7, 4),  # each addition now rounds, and the errors go to disk
        ("fedadam", 1, 8),  # and two moments in float64
        ("median", 1, 5),  # the weights, three replies, and the next weights
    ],
)
def test_a_run_and_its_resume_hold_few_copies_of_the_model(new_run, monkeypatch, strategy, done, copies):
    def define(model, schema):
        Checkpoint(0, np.zeros(LARGE, "f4"), [{"kind": "trainable", "shape": [LARGE]}], {}).save(model.run.initial)
        return schema

    monkeypatch.setattr(FourWeights, "define", define)
    monkeypatch.setattr(FourWeights, "save", lambda *_: None)
    monkeypatch.setattr(piecewise_step, "PIECE", LARGE // 128)
    monkeypatch.setattr(pipeline, "SUM_ON_DISK_FROM", LARGE)
    run, boards = new_run(rounds=2, strategy=strategy), {name: LargeBoard(n, done) for n, name in enumerate("abc")}
    for rounds in (2, 4):
        run.update(settings=run.read()["settings"] | {"rounds": rounds})
        peak = peak_bytes(lambda: execute_run(run, OneReplyAtATime(boards), run.path / "cache"))
        assert (run.read()["status"], run.read()["rounds_completed"]) == ("completed", rounds)
        assert copies <= peak / (4 * LARGE) < copies + 1


def test_each_step_of_a_secure_sum_holds_little_but_its_result():
    before, manifest = np.ones(LARGE, "f4"), [{"kind": "trainable", "shape": [LARGE]}]
    layout = Layout(parts={"train": {"size": {"mean_weight": []}}}, trainable=LARGE)
    after, figures = before + 1, {"train": {"size": {"mean_weight": np.array(1.0)}}}
    words = layout.encode(figures, change := change_between(before, after, manifest), b"")
    for step, copies in [
        (lambda: change_between(before, after, manifest).is_large, 2),
        (lambda: layout.encode(figures, change, b""), 4),
        (lambda: layout.pack(words), 1.5),
        (lambda: layout.decode(words), 2),
        (lambda: changed(before, change, manifest), 2),
    ]:
        assert peak_bytes(step) / before.nbytes < copies + 0.4


def test_nobody_can_write_to_the_weights_that_a_round_starts_from():
    start = Checkpoint(0, np.zeros(40, "f4"), MIXED, {})
    stages = Stages({}, start)
    for current in (stages.current, stages.advance(replace(start, weights=np.ones(40, "f4")))):
        with pytest.raises(ValueError, match="read-only"):
            current.weights[0] = 2
    assert type(stages.whole) is bytes and stages.whole == np.ones(40, "f4").tobytes()


def three_rounds(name, in_place, state=None):
    random, aggregation = np.random.default_rng(0), Aggregation(Strategy(name=name), Path())
    current = Checkpoint(0, random.normal(size=40).astype("f4"), MIXED, {}, state or {})
    for _ in range(3):
        updates = [Update(str(n), random.normal(size=40).astype("f4"), n + 1, {"loss_before": n + 1}) for n in range(5)]
        before, unchanged = current, as_stored(current)
        current = aggregation.advance(current, updates, in_place)
        assert in_place or as_stored(before) == unchanged
    return as_stored(current)


def as_stored(checkpoint):
    return checkpoint.weights.tobytes(), {name: value.tobytes() for name, value in checkpoint.state.items()}


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("name", BUILT_IN)
def test_a_step_in_pieces_changes_no_bit(monkeypatch, name, in_place):
    of_another_strategy = {"count": np.array(3)}
    whole = three_rounds(name, False), three_rounds(name, False, of_another_strategy)
    monkeypatch.setattr(pipeline, "STEP_IN_PIECES_FROM", 1)
    monkeypatch.setattr(piecewise_step, "PIECE", 5)
    assert (three_rounds(name, in_place), three_rounds(name, in_place, of_another_strategy)) == whole


@pytest.mark.parametrize("on_disk", [False, True])
@pytest.mark.parametrize("spread", [0, 10, 120])
def test_the_sum_keeps_every_rounding_error_in_memory_and_on_disk(monkeypatch, tmp_path, spread, on_disk):
    random = np.random.default_rng(spread)
    vectors = np.ldexp(random.normal(size=(6, 200)), random.integers(-spread, spread + 1, (6, 200))).astype("f4")
    weights, rounded, lost = random.uniform(1, 1000, 6), np.zeros(201), np.zeros(201)
    for vector, weight in zip(vectors, weights, strict=True):  # Knuth's two-sum, all in float64
        term = np.append(vector, 1) * weight
        after = rounded + term
        rounded, lost = after, lost + ((rounded - (after - (after - rounded))) + (term - (after - rounded)))
    monkeypatch.setattr(fedavg, "AT_ONCE", 3)
    mean, total = RunningMean(200, tmp_path if on_disk else None), rounded + lost
    for vector, weight in zip(vectors, weights, strict=True):
        mean.add(vector, weight)
    assert not list(tmp_path.iterdir())
    assert mean.value().tobytes() == mean.value(in_place=True).tobytes() == (total[:-1] / total[-1]).tobytes()

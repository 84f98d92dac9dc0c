"""A device's ledger and noise plan, with a trainer that only records what it is asked."""

import math
import os
import shutil
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from statistics import NormalDist
from types import SimpleNamespace

import pytest

from fleet.remote.ledgers import ledger_text
from meadow.client.private_training import noised_count, train_privately
from meadow.client.required_protection import require_protection
from meadow.errors import MeadowError
from meadow.pins import Identity, Pins
from meadow.privacy import count, past
from meadow.privacy.accountant import Steps, epsilon_of
from meadow.privacy.ledger import Ledger
from meadow.privacy.plan import as_uniform, later_rounds
from meadow.protocol.requests import Context, Request, Train
from meadow.settings import Training
from meadow.trainer.wire import Packet

CONTEXT = {"inputs": {}, "gpu": {}, "data": {"load_data_in": None, "reading": {}}}
TRAIN = {"epochs": 1, "batch_size": 8, "learning_rate": None, "seed": 0}
COUNT = Steps(1.0, count.noise_for(3, 1e-5), 1)


class Node:
    def __init__(self, folder, **pins):
        self.identity, self.asked = Identity(folder / "records", Pins(**pins)), []
        self.ledger = Ledger(self.identity.records)

    def work(self, settings, run="run", spent=None):
        context = Context(run=run, privacy=settings.privacy, privacy_spent=spent, **CONTEXT)
        dataset = SimpleNamespace(parts={"train": SimpleNamespace(rows=range(2000))})
        return SimpleNamespace(context=context, identity=self.identity, dataset=dataset, ask_trainer=self._train)

    def _train(self, op, weights, part, privacy):
        self.asked.append(privacy)
        return Packet({"seconds": 1, "examples": 2000, "metrics": {"loss": 1}}, {"weights": os.urandom(8)})

    def round(self, settings, number, weights=b"w", run="run", spent=None, **more):
        _, epochs, batch_size = later_rounds(settings, number - 1)[0]
        asked = {"epochs": epochs, "batch_size": batch_size, "seed": number, **more}
        part = Train(**TRAIN | asked, later_rounds=later_rounds(settings, number))
        return train_privately(self.work(settings, run, spent), weights, part)

    def run(self, settings, run="run"):
        for number in range(1, settings.rounds + 1):
            self.round(settings, number, run=run)

    def used(self):
        """The epsilon of all that the trainer was asked to do, in one run at epsilon 3."""
        steps = [Steps(each["sampling_rate"], each["noise"], each["steps"]) for each in self.asked]
        return epsilon_of([COUNT, *steps], 1e-5)


def private(epsilon=3, rounds=4, **settings):
    return Training.model_validate({"privacy": {"epsilon": epsilon}, "rounds": rounds, **settings})


def code_of(call, *arguments, **keywords):
    with pytest.raises(MeadowError) as raised:
        call(*arguments, **keywords)
    return raised.value.code


@pytest.fixture(autouse=True)
def quick_disk(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


@pytest.fixture
def node(tmp_path):
    return Node(tmp_path)


@pytest.mark.parametrize("more", [{}, {"epochs": {1: 1, 3: 2}, "batch_size": {1: 100, 2: 400, 4: "full"}}])
def test_a_run_ends_just_under_its_epsilon_with_one_noise(node, more):
    node.run(private(**more))
    assert 2.99 < node.used() <= 3
    assert epsilon_of(node.ledger.read().runs["run"].history, 1e-5) > 0.99 * node.used()
    assert len({each["noise"] for each in node.asked}) == 1
    assert node.ledger.summary()["epsilon"] == pytest.approx(node.used())


def test_the_sampling_rate_follows_a_batch_size_only_if_one_is_given():
    assert private().privacy.sampling_rate == 0.1
    assert Training.model_validate(private(batch_size=32).model_dump()).privacy.sampling_rate is None
    assert private().overridden({"epochs": 2}).privacy.sampling_rate == 0.1
    assert private().overridden({"batch_size": 16}).privacy.sampling_rate is None


def test_only_the_noised_count_decides_the_steps_and_leaves(node, monkeypatch):
    monkeypatch.setattr(count, "with_noise", lambda true, noise: true + 500)
    settings = private(batch_size=250)
    assert [noised_count(node.work(settings), true) for true in (2000, 7)] == [2500, 2500]
    assert node.ledger.summary()["epsilon"] == pytest.approx(epsilon_of([COUNT], 1e-5))
    assert node.round(settings, 1).header == {"seconds": 1, "examples": 2500, "metrics": {}}
    assert [node.asked[0][key] for key in ("sampling_rate", "steps", "divisor")] == [0.1, 10, 250]


def test_the_counts_noise_is_discrete_gaussian():
    drawn = Counter(count.with_noise(1000, 1.5) - 1000 for _ in range(1500))
    for noise in range(-3, 4):
        chance = NormalDist(0, 1.5).pdf(noise)
        assert abs(drawn[noise] - 1500 * chance) < 5.5 * math.sqrt(1500 * chance)
    assert min(count.with_noise(0, 10) for _ in range(50)) == 10


def test_a_repeated_request_gets_the_same_update_for_nothing(node):
    first = node.round(private(rounds=1), 1)
    assert (node.round(private(rounds=1), 1, time_budget=5), len(node.asked)) == (first, 1)
    assert code_of(node.round, private(rounds=1), 1, b"other weights") == "privacy_spent"


def test_rounds_that_are_rolled_back_count_and_raise_the_noise(node):
    for number in (1, 2, 3, 2, 3, 4):
        node.round(private(), number)
    assert 2.99 < node.used() <= 3
    assert node.asked[-1]["noise"] > node.asked[0]["noise"]
    history = node.ledger.read().runs["run"].history
    assert 0.995 < epsilon_of([as_uniform(history, 1e-5)], 1e-5) / epsilon_of(history, 1e-5) <= 1


def test_more_rounds_need_more_epsilon(node):
    node.run(private())
    assert code_of(node.round, private(rounds=5), 5) == "privacy_spent"
    node.round(private(4, rounds=5), 5)
    assert 3.99 < node.used() <= 4


def test_a_device_that_is_seldom_sampled_adds_less_noise_and_survives_being_sampled_always(node, tmp_path):
    for number in range(1, 9):
        node.round(private(rounds=8), number, chance=0.2)
    (always := Node(tmp_path / "other")).round(private(rounds=8), 1)
    assert node.asked[0]["noise"] < always.asked[0]["noise"]
    assert node.used() <= 3


@pytest.mark.parametrize("steps", [1, -5])
def test_a_check_costs_little(node, steps):
    node.round(private(rounds=1), 1, steps=steps)
    assert node.asked[0]["steps"] == 1
    assert epsilon_of([COUNT], 1e-5) < node.ledger.summary()["epsilon"] < 0.3


def test_an_update_that_was_not_charged_never_leaves(node, monkeypatch):
    noised_count(node.work(private()), 2000)
    with monkeypatch.context() as killed, pytest.raises(ZeroDivisionError):
        killed.setattr(Ledger, "write", lambda *_: 1 / 0)
        node.round(private(), 1)
    node.round(private(), 1)
    assert len(node.asked) == 2
    assert node.ledger.read().runs["run"].history[0].steps == 10


def test_two_holders_of_a_ledger_lose_no_charge(node):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda run: node.run(private(), run), "abcd"))
    assert [account.history[0].steps for account in node.ledger.read().runs.values()] == [40] * 4


def test_the_budget_covers_all_runs_and_a_large_delta_does_not_stretch_it(tmp_path):
    (node := Node(tmp_path, privacy_budget=5)).ledger.create()
    node.run(private(), "first")
    node.run(private(), "second")
    total = node.ledger.summary()["epsilon"]
    assert 4 < total <= 5
    assert code_of(node.run, private(), "third") == "privacy_budget"
    assert code_of(node.run, private(privacy={"epsilon": 0.5, "delta": 0.5}), "third") == "privacy_budget"
    assert code_of(node.round, private(50, rounds=5), 5, run="second") == "privacy_budget"
    assert node.ledger.summary()["epsilon"] == total


DAMAGE = {
    "deleted": lambda path: path.unlink(),
    "folder deleted": lambda path: shutil.rmtree(path.parent),
    "emptied": lambda path: path.write_text(""),
    "no accounts": lambda path: path.write_text("{}"),
    "a list": lambda path: path.write_text("[]"),
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-20]),
    "a digit changed": lambda path: path.write_text(path.read_text().replace(", 10]]", ", 1]]")),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_lost_ledger_never_reads_as_zero_until_the_operator_states_a_total(node, damage):
    node.round(private(), 1)
    assert code_of(node.ledger.recover, 0) == "input"
    DAMAGE[damage](node.ledger.path)
    node.ledger.create()
    assert code_of(node.round, private(), 1, run="next") == "ledger_lost"
    assert (node.ledger.summary()["state"], node.ledger.summary()["epsilon"]) == ("lost", None)
    node.ledger.recover(2.0)
    assert noised_count(node.work(private(), "next"), 2000)
    assert node.ledger.summary()["epsilon"] == pytest.approx(2 + epsilon_of([COUNT], 1e-5))


def test_a_ledger_that_left_no_trace_is_missed_by_a_budget_or_by_the_run(node, tmp_path):
    assert code_of(Node(tmp_path, privacy_budget=5).round, private(), 1) == "ledger_lost"
    assert code_of(node.round, private(), 2, spent=1.5) == "ledger_lost"
    node.round(private(), 1)
    old_copy = node.ledger.path.read_bytes()
    node.round(private(), 2)
    node.ledger.path.write_bytes(old_copy)
    assert code_of(node.round, private(), 3, spent=node.used()) == "ledger_lost"


def test_training_without_privacy_is_shown_before_any_total(node):
    def shown():
        return ledger_text("pi", node.ledger.summary() | {"budget": None})

    past.start_records(node.identity.records, is_new_device=False)
    node.run(private())
    assert shown().startswith("epsilon 3.00 spent in 1 private run(s)") and "may have trained without" in shown()
    past.note_training_without_privacy(node.identity.records)
    assert shown().startswith("no guarantee, since it has trained without privacy")


PARTS = {
    "describe": {"wait": 1},
    "evaluate": {"batch_size": 8, "steps": None},
    "train": TRAIN,
    "alone": [],
    "scores": {"batch_size": 8},
}


@pytest.mark.parametrize("part", PARTS)
def test_what_a_device_requires_holds_for_every_part_that_touches_data(part):
    request, plain = Request(**{part: PARTS[part]}), Context(run="run", **CONTEXT)
    for pins in (Pins(privacy_budget=5), Pins(require=["privacy"]), Pins(require=["secure_aggregation"])):
        assert code_of(require_protection, request, plain, pins) == "protection_required"
    pins = Pins(require=["privacy", "secure_aggregation"])
    claimed = Context(run="run", privacy=private().privacy, needs=["secure_aggregation"], **CONTEXT)
    require_protection(request.model_copy(update={"stages": {"secure_aggregation": {}}}), claimed, pins)
    if part != "describe":
        assert code_of(require_protection, request, claimed, pins) == "protection_required"

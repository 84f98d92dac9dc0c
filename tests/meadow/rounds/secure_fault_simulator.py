"""The fault simulator for secure aggregation: the same faults, in any phase of the sums.

No line shows a device's update, so the weights are worked out again from what the devices in each sum really did.
"""

import json
from unittest.mock import patch

import numpy as np

from meadow.rounds.link import OFFLINE
from meadow.runs.checkpoints import Checkpoints, load_checkpoint
from meadow.secure_sum.aggregator import Aggregator
from meadow.settings import Training
from meadow.trainer.wire import Packet
from tests.meadow.rounds.fault_simulator import (
    DEADLINE,
    Clock,
    FaultyLink,
    Schedule,
    faulty_server,
    naming,
    train_to_the_end,
)
from tests.meadow.rounds.scripted import Run
from tests.meadow.rounds.secure_board import SecureBoard

FAULTS = ("kill", "restart", "late", "silent", "repeated", "nan", "short", "trainer_died")


class MovingBoard(SecureBoard):
    """Training moves each weight at random, and differently each time."""

    back_at, has_inputs, spoiled_by = 0, False, None

    def work(self, request):
        reply, before = super().work(request), np.frombuffer(request.blobs["weights"], "<f4")
        if "evaluate" in reply.header:
            reply.header["evaluate"]["metrics"] = {"loss": float(np.abs(before).sum()) + self.examples}
        if "train" in reply.header and self.spoiled_by == "trainer_died":
            del reply.header["train"]
            return Packet(reply.header | {"error": {"code": "trainer_died", "message": "killed", "hint": ""}}, {})
        if "train" in reply.header:
            self.after = before + np.float32([self.chance.uniform(-1, 1) for _ in before])
            reply.blobs["weights"] = (self.after * (np.nan if self.spoiled_by == "nan" else 1)).tobytes()
        return reply


class SecureLink(FaultyLink):
    def __init__(self, schedule, clock, folder):
        super().__init__(schedule, clock)
        chance = schedule.random
        self.boards = {
            f"d{n}": MovingBoard(folder / f"d{n}", examples=examples, stays_up=chance.random() < 0.7)
            for n, examples in enumerate(chance.sample(range(1, 90), chance.randint(3, 9)))
        }
        self.unmasked, self.means = {}, {}  # the sets that the server has learned a sum of, and each round's last mean

    def send(self, requests, limit):
        self._maybe_fail_the_server()
        chance = self.schedule.random
        for name, request in requests.items():
            board = self.boards[name]
            board.chance, board.spoiled_by = chance, (fault := self.schedule.draw(FAULTS, share=0.15))
            if fault in ("kill", "restart"):
                board.restarted, board.has_inputs, board.memory = True, False, None if board.memory is None else {}
            if fault == "kill":
                board.back_at = self.clock.now + chance.choice([1, 5, 30, 90])
            reply = OFFLINE if self.clock.now < board.back_at else self._answer(board, request, fault)
            delay = DEADLINE + chance.uniform(1, 3) if fault == "late" else chance.uniform(0, 1)
            self.on_the_way += [(self.clock.now + delay, name, reply, [])] * {"silent": 0, "repeated": 2}.get(fault, 1)

    def _answer(self, board, request, fault):
        board.has_inputs |= "model" in request.blobs
        if not board.has_inputs and "secure_sum" not in request.header:
            return Packet({"missing_inputs": True}, {})
        for _ in range(2 if fault == "repeated" else 1):  # the request is delivered again
            reply = board.answer(request)
        return Packet(reply.header, {"masked": bytes(12)}) if fault == "short" and reply.blobs else reply

    def watch(self, total=Aggregator.total):
        """Return a stand-in for `Aggregator.total` that notes each sum that the server learns."""

        def watched(aggregator):
            session, boards = aggregator.session, [self.boards[name] for name in aggregator.survivors]
            for part in session.purpose.split("+"):
                self.unmasked.setdefault((session.round, part), set()).add(tuple(aggregator.survivors))
            if "train" in session.purpose:
                updates, examples = [board.after for board in boards], [board.examples for board in boards]
                self.means[session.round + 1] = np.average(updates, axis=0, weights=examples)
            return total(aggregator)

        return watched


def job(chance, devices):
    return Training(
        rounds=chance.randint(2, 5),
        secure_aggregation={"min_devices": chance.choice([3, 3, max(3, devices - 1)])},
        evaluate_fraction=chance.choice([1, 1, 0.5, 0]),
        keep_checkpoints=5,
        seed=chance.randrange(1000),
        deadline=DEADLINE,
        grace=5,
        wait_limit=60,
    )


def check(run, settings, link):
    lines, weights = [json.loads(line) for line in run.rounds.read_text().splitlines()], np.zeros(4)
    assert [line["round"] for line in lines] == list(range(1, settings.rounds + 1))
    for key, sets in link.unmasked.items():
        assert len(sets) == 1, f"the server has learned several sums of {key}: {sets}"
        assert len(min(sets)) >= settings.secure_aggregation.min_devices
    for line in lines:
        expected = weights if line.get("skipped") else link.means[line["round"]]
        weights = load_checkpoint(Checkpoints(run.checkpoints).path(line["round"])).weights
        assert np.abs(weights - expected).max() < 1e-5, f"round {line['round']} gave {weights}, not {expected}"
        trained, scored = (
            [name for name, each in line["devices"].items() if "examples" in each.get(op, ())]
            for op in ("train", "evaluate")
        )
        assert {tuple(trained)} == ({()} if line.get("skipped") else link.unmasked[line["round"] - 1, "train"])
        if examples := [link.boards[name].examples for name in scored]:
            assert np.isclose(line["metrics"]["loss"], np.abs(weights).sum() + np.average(examples, weights=examples))
        elif settings.evaluate_fraction:
            assert f"skipping round {line['round']}'s evaluation" in run.notices()
    assert json.loads(run.model.read_text()) == weights.tolist() and weights.any()
    link.schedule.happened["skipped"] += sum("skipped" in line for line in lines)


def simulate(seed, folder):
    """Run one schedule in an empty folder, and return how often each fault happened. A failure names the seed."""
    schedule, clock, run = Schedule(seed), Clock(), Run(folder)
    link = SecureLink(schedule, clock, folder / "device-records")
    with (
        faulty_server(run, settings := job(schedule.random, len(link.boards)), link),
        patch.object(Aggregator, "total", link.watch()),
        naming(seed, "--secure "),
    ):
        train_to_the_end(run, link)
        check(run, settings, link)
    return schedule.happened

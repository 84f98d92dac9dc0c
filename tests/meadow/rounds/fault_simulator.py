"""Drives the real round loop through a seeded schedule of faults, on a scripted link and a fake clock.

Every reply carries a serial number as a metric, so a round's line shows exactly which replies counted. The weights are
then worked out again from those replies, in plain NumPy.
"""

import errno
import json
import random
import sys
import time
from collections import Counter, defaultdict
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import chain
from unittest.mock import patch

import numpy as np

from meadow import files
from meadow.aggregation import device_files
from meadow.aggregation.codec import Codec, ErrorFeedback
from meadow.aggregation.sparse_codec import SparseCodec
from meadow.aggregation.weight_transfer import MissingWeights
from meadow.rounds.link import OFFLINE, LinkBroken, Presence
from meadow.rounds.run import execute_run
from meadow.runs.checkpoints import Checkpoints, load_checkpoint
from meadow.runs.history import Progress
from meadow.settings import Training
from meadow.trainer.wire import Packet
from tests.meadow.rounds.compressing_board import device_stage
from tests.meadow.rounds.scripted import MANIFEST, Board, FourWeights, PowerCut, Run, ScriptedLink

DEADLINE, MOMENTUM = 10, 0.5
MOST_STARTS = 200
DEVICE_FAULTS = ("kill", "restart", "late", "silent", "repeated", "nan", "short", "malformed", "boast", "trainer_died")
FAULTS = (*DEVICE_FAULTS, "server_kill", "link_broken", "power_cut", "full_disk")


class Clock:
    def __init__(self):
        self.now, self._epoch = 1000.0, time.time() - 1000

    def monotonic(self):
        return self.now

    def time(self):
        return self._epoch + self.now

    def sleep(self, seconds):
        self.now += max(seconds, 0.001)  # a call takes some time
        assert self.now < 100_000, "a wait has no limit"


class Schedule:
    """Decides at each chance whether a fault happens. It has only so many, so every run can end."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.kinds = self.random.sample(FAULTS, self.random.randint(1, len(FAULTS)))
        self.left, self.rate = self.random.randint(3, 25), self.random.uniform(0.1, 0.6)
        self.happened = Counter()

    def draw(self, kinds, share=1.0):
        possible = [kind for kind in kinds if kind in self.kinds]
        if not (possible and self.left and self.random.random() < self.rate * share):
            return None
        self.left -= 1
        self.happened[kind := self.random.choice(possible)] += 1
        return kind


@dataclass
class Sent:
    """What a device really did for one part of one reply."""

    device: str
    op: str
    round: int
    server_start: int  # which start of the server asked for it
    examples: int
    before: np.ndarray
    after: np.ndarray
    is_good: bool = True
    has_arrived: bool = False  # within the deadline
    may_be_dropped: bool = False
    packed: bytes = b""


class FaultyBoard(Board):
    """Keeps its inputs until it restarts. Training moves each weight at random."""

    def __init__(self, name, link, examples):
        super().__init__(examples=examples)
        self.name, self.link, self.back_at = name, link, 0
        self.restart()

    def restart(self):
        self.has_inputs, self.stage, self.restarted = False, None, True

    def answer(self, request):
        """Return the reply, and the records of its parts."""
        header, blobs = request
        self.has_inputs |= "model" in blobs
        if not self.has_inputs:
            return Packet({"missing_inputs": True}, {}), []
        if "describe" in header:
            return super().answer(request), []
        if options := header.get("compression"):
            self.stage = self.stage or device_stage(options, MANIFEST, self.link.records / self.name)
            try:
                blobs = self.stage.read_request(Packet(options, blobs))
            except MissingWeights:
                return Packet({"missing_weights": True}, {}), []
        reply, before, parts = super().answer(Packet(header, blobs)), np.frombuffer(blobs["weights"], "<f4"), []
        after = before + np.float32([self.link.schedule.random.uniform(-1, 1) for _ in before])
        for op in [op for op in ("evaluate", "train") if op in header]:
            reply.header[op]["metrics"] = {"loss": float(np.abs(before).sum()), "serial": len(self.link.sent)}
            number = header[op]["batch_size"]  # `job` makes it the round's number
            parts.append(Sent(self.name, op, number, self.link.starts, self.examples, before, after))
            self.link.sent.append(parts[-1])
        if "train" in header:
            reply.blobs["weights"] = after.tobytes()
        if options:
            reply = self.stage.write_reply(reply, blobs)
            parts[-1].packed = reply.blobs.get("packed")
        return reply, parts


class FaultyLink(ScriptedLink):
    """Replies take time. As on the real link, one whose request is not withdrawn still arrives, however late."""

    def __init__(self, schedule, clock):
        sizes = schedule.random.sample(range(1, 90), schedule.random.randint(2, 6))
        super().__init__({f"d{n}": FaultyBoard(f"d{n}", self, examples) for n, examples in enumerate(sizes)})
        self.schedule, self.clock = schedule, clock
        self.sent, self.on_the_way, self.repeated_a_miss, self.starts = [], [], set(), 0

    def devices(self) -> Presence:
        for board in self.boards.values():
            board.online = self.clock.now >= board.back_at
        return super().devices()

    def send(self, requests, limit):
        self._maybe_fail_the_server()
        chance = self.schedule.random
        for name, request in requests.items():
            board, fault = self.boards[name], self.schedule.draw(DEVICE_FAULTS)
            if fault in ("kill", "restart"):
                board.restart()
            if fault == "kill":
                board.back_at = self.clock.now + chance.choice([1, 5, 30, 90])
            if self.clock.now < board.back_at:
                self.on_the_way.append((self.clock.now + chance.uniform(0, 3), name, OFFLINE, []))
                continue
            reply, parts = board.answer(request)
            if parts and "train" in request.header:
                reply = spoil(reply, parts, fault)
            is_late = fault == "late" and bool(parts)
            for part in parts:
                part.is_good &= not is_late
                part.may_be_dropped = name in self.repeated_a_miss  # the copy reads as a second, final miss
            if fault == "repeated" and not parts:
                self.repeated_a_miss.add(name)
            for _ in range({"silent": 0, "repeated": chance.randint(2, 3)}.get(fault, 1)):
                delay = DEADLINE + chance.uniform(1, 3) if is_late else chance.uniform(0, 3)
                self.on_the_way.append((self.clock.now + delay, name, reply, parts))

    def poll(self, wait):
        self._maybe_fail_the_server()
        self.on_the_way.sort(key=lambda entry: entry[0])
        self.clock.sleep(min([wait, *(entry[0] - self.clock.now for entry in self.on_the_way)]))
        while self.on_the_way and self.on_the_way[0][0] <= self.clock.now:
            _, name, reply, parts = self.on_the_way.pop(0)
            for part in parts:
                part.has_arrived = True
            yield name, reply

    def withdraw(self):
        self.on_the_way, self.repeated_a_miss = [], set()

    def restart(self):
        self.on_the_way, self.repeated_a_miss = [], set()
        self.starts += 1

    def _maybe_fail_the_server(self):
        if fault := self.schedule.draw(("server_kill", "link_broken"), share=0.05):
            raise PowerCut if fault == "server_kill" else LinkBroken


def spoil(reply, parts, fault):
    """Return the reply as a bad device sends it. Its evaluation, if it has one, stays good."""
    header, blobs = reply
    if fault == "nan":
        blobs = {"weights": np.float32([1, np.nan, 1, 1]).tobytes()}
    elif fault == "short":
        blobs = {"weights": bytes(12)}
    elif fault == "malformed":
        header["train"]["metrics"] = "fine"
    elif fault == "boast":
        header["train"]["examples"] = 10**6
    elif fault == "trainer_died":
        header["error"] = {"code": "trainer_died", "message": "killed", "hint": ""}
        del header["train"]
    else:
        return reply
    parts[-1].is_good = False
    return Packet(header, blobs)


class Disk:
    """Fails a write as the power goes or the disk fills. An append that fails leaves part of its line."""

    def __init__(self, schedule):
        self.schedule, self.full_for = schedule, 0

    def sync(self, path):
        fault = self.schedule.draw(("power_cut", "full_disk"), share=0.15)
        if fault == "full_disk":
            self.full_for = self.schedule.random.randint(1, 4)
        if (fault or self.full_for) and path.suffix == ".jsonl" and not path.name.startswith("."):
            content = path.read_bytes()
            start = content.rfind(b"\n", 0, -1) + 1
            path.write_bytes(content[: self.schedule.random.randint(start, len(content))])
        if fault == "power_cut":
            raise PowerCut
        self.require_room()

    def require_room(self):
        if self.full_for:
            self.full_for -= 1
            raise OSError(errno.ENOSPC, "No space left on device")


def job(chance, devices):
    rounds = chance.randint(1, 5)
    strategy = chance.choice(["fedavg", {"name": "fedavgm", "momentum": MOMENTUM}, "median"])
    return Training(
        rounds=rounds,
        batch_size={number: number for number in range(1, rounds + 1)},
        strategy=strategy,
        compression=chance.choice(["none", "none" if strategy == "median" else "sparse", "int8", "float16"]),
        fraction=chance.choice([1, 1, 0.5]),
        evaluate_fraction=chance.choice([1, 1, 0.5, 0]),
        min_devices=chance.randint(1, devices),
        keep_checkpoints=2,
        seed=chance.randrange(1000),
        deadline=DEADLINE,
        grace=5,
        wait_limit=60,
    )


def simulate(seed, folder):
    """Run one schedule in an empty folder, and return how often each fault happened. A failure names the seed."""
    schedule, clock, run = Schedule(seed), Clock(), Run(folder)
    link = FaultyLink(schedule, clock)
    with faulty_server(run, settings := job(schedule.random, len(link.boards)), link), naming(seed):
        train_to_the_end(run, link)
        check(run, settings, link.sent)
    return schedule.happened


@contextmanager
def faulty_server(run, settings, link):
    """Create the run, and give its server the link's clock and a disk that fails."""
    disk, link.records = Disk(link.schedule), run.device_records
    with ExitStack() as patches:
        patches.enter_context(patch.object(files, "sync", lambda path: None))
        patches.enter_context(patch.object(device_files, "sync", lambda path: None))
        run.create("run", settings)
        patches.enter_context(patch.object(files, "sync", disk.sync))
        patches.enter_context(patch("meadow.rounds.run.ServerModel", FourWeights))
        show = Progress.show
        patches.enter_context(patch.object(Progress, "show", lambda *all: disk.require_room() or show(*all)))
        for name, module in list(sys.modules.items()):
            if name.startswith(("meadow.rounds.", "meadow.runs.")) and vars(module).get("time") is time:
                patches.enter_context(patch.object(module, "time", link.clock))
        yield


@contextmanager
def naming(seed, options=""):
    try:
        yield
    except Exception as error:
        again = f"python -m benchmarks.fault_schedules {options}--first {seed} --count 1"
        raise AssertionError(f"Seed {seed} fails: {error!r}. Run it again with: {again}") from error


def train_to_the_end(run, link):
    """Start the loop again after each stop, as the supervisor does, or as the user does with --resume."""
    recorded = []
    while (record := run.read())["status"] != "completed":
        assert link.starts < MOST_STARTS, "the run does not end"
        if record["status"] == "failed":
            assert record["error"]["code"] in ("too_few_devices", "devices_failed"), record["error"]
        link.restart()
        with suppress(PowerCut, LinkBroken, OSError):  # the disk may be too full to record a failure
            execute_run(run, link, run.path / "cache", supervised=True)
        earlier, recorded = recorded, run.rounds.read_text().split("\n")[:-1] if run.rounds.exists() else []
        assert recorded[: len(earlier)] == earlier, "a recorded round was lost"


def check(run, settings, sent):
    lines = [json.loads(line) for line in run.rounds.read_text().splitlines()]  # `read_rounds` would hide a repeat
    numbers = [line["round"] for line in lines]
    assert numbers == list(range(1, settings.rounds + 1)), f"the recorded rounds are {numbers}"
    assert (run.read()["rounds_completed"], run.read()["model_round"]) == (settings.rounds,) * 2
    training = [counted(line, "train", sent) for line in lines]
    weights = [each[0].before for each in training] + [np.float32(json.loads(run.model.read_text()))]
    assert not weights[0].any()
    assert settings.rounds in run.kept()
    for number in run.kept():
        stored = load_checkpoint(Checkpoints(run.checkpoints).path(number)).weights
        assert (stored == weights[number]).all(), f"the checkpoint of round {number} holds other weights"
    # A rounded message is off by half a level of its largest value at most, and by the residual of the one before.
    tolerance, velocity = {"none": 1e-5, "sparse": 1e-4, "float16": 0.01, "int8": 0.04}[settings.compression], 0
    if settings.compression != "none":
        check_residuals(settings.compression, training)
    for line, updates, before, after in zip(lines, training, weights, weights[1:], strict=False):
        assert len(updates) >= settings.min_devices, f"round {line['round']} had no quorum"
        assert all((each.before == before).all() for each in updates), f"round {line['round']} mixes starting weights"
        vectors = [each.after for each in updates]
        expected = np.average(vectors, axis=0, weights=[each.examples for each in updates])
        if settings.strategy.name == "median":
            expected = np.median(vectors, axis=0)
        elif settings.strategy.name == "fedavgm":
            expected = before - (velocity := MOMENTUM * velocity + before - expected)
        assert np.abs(after - expected).max() < tolerance, f"round {line['round']} gave {after}, not {expected}"
        scores = counted(line, "evaluate", sent)
        assert bool(scores) == bool(settings.evaluate_fraction)
        assert all((each.before == after).all() for each in scores), f"round {line['round']} scored other weights"
        assert not scores or np.isclose(line["metrics"]["loss"], np.abs(after).sum())


def check_residuals(kind, training):
    """Each update must be that of a device which has only ever been asked for the updates that counted."""
    codec = SparseCodec(MANIFEST) if kind == "sparse" else Codec(kind, MANIFEST)
    feedback = defaultdict(lambda: ErrorFeedback(codec))
    for each in chain(*training):
        assert feedback[each.device].pack(each.after, each.before)[0] == each.packed, f"{each} had the wrong residual"


def counted(line, op, sent):
    """Return the replies that a line names, after checking that they are exactly the ones that should count."""
    entries = {name: device[op] for name, device in line["devices"].items() if "examples" in device.get(op, ())}
    named = [sent[int(entry["metrics"]["serial"])] for entry in entries.values()]
    for name, each in zip(entries, named, strict=True):
        assert (each.device, each.op, each.round) == (name, op, line["round"]), f"{each} counted in {line['round']}"
        assert each.is_good and each.has_arrived, f"{each} counted"
    for each in sent if named else ():
        is_of_it = (each.op, each.round, each.server_start) == (op, line["round"], named[0].server_start)
        if is_of_it and each.is_good and each.has_arrived and not each.may_be_dropped:
            assert any(each is other for other in named), f"{each} was lost"
    return named

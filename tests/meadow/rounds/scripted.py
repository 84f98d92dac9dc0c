"""A whole run over a scripted Link, with a model of four weights, so that answers can be checked by hand.

tests/system/ runs the same code against real processes.
"""

import json
import time

import numpy as np

from meadow.rounds.link import Presence
from meadow.rounds.run import execute_run
from meadow.runs.checkpoints import Checkpoint, Checkpoints
from meadow.runs.folder import RunFolder
from meadow.trainer.wire import Packet

MANIFEST = [{"name": "w", "kind": "trainable", "shape": [4]}]


class PowerCut(BaseException):
    pass


class FourWeights:
    load_data_in = None

    def __init__(self, run, settings, inputs, cache):
        self.run = run
        inputs.add("model", b"four weights")

    def describe_own_data(self, reading, on_progress):
        return None

    def image_shape(self, stored):
        return max(stored)

    def trial(self):
        return None

    def define(self, schema):
        Checkpoint(0, np.zeros(4, "float32"), MANIFEST, {}).save(self.run.initial)
        return schema

    def evaluate(self, checkpoint):
        return {}

    def save(self, checkpoint, threshold=None):
        self.run.model.write_text(json.dumps(checkpoint.weights.tolist()))

    def close(self):
        pass


class Board:
    """Training adds `step` to every weight, and the loss is their distance from 2."""

    def __init__(self, step=1.0, examples=10, classes=2, online=True, fault=None):
        self.step, self.examples, self.classes, self.online = step, examples, classes, online
        self.fault = fault or (lambda request, reply: reply)  # may change the reply, or return None for silence
        self.requests = []

    def answer(self, request):
        self.requests.append(request)
        reply, header = Packet({}, {}), request.header
        if "describe" in header:
            reply.header["describe"] = {
                "train": self.examples,
                "test": self.examples,
                "input_shape": [2],
                "eight_bit_images": False,
                "target_shape": [1],
                "label_kind": "whole",
                "overview": {},
                "labels": [[label, 1] for label in range(self.classes)],
            }
            return reply
        weights = np.frombuffer(request.blobs["weights"], "<f4")
        for op in header.keys() & {"train", "evaluate"}:
            reply.header[op] = {
                "examples": self.examples,
                "metrics": {"loss": abs(float(weights[0]) - 2), "step": self.step},
                "seconds": 0,
                "computed_on": "CPU:0",
                "trainer": {"pid": 1, "tensorflow": ""},
            }
        if "train" in header:
            reply.blobs["weights"] = (weights + np.float32(self.step)).tobytes()
        return self.fault(request, reply)

    def asked_to(self, op):
        return [request.header[op] for request in self.requests if op in request.header]


class ScriptedLink:
    def __init__(self, boards):
        self.boards, self.replies = boards, {}

    def devices(self):
        online = frozenset(name for name, board in self.boards.items() if board.online)
        rejoined = frozenset(name for name, board in self.boards.items() if board.__dict__.pop("restarted", False))
        return Presence(frozenset(self.boards), online, rejoined)

    def time_for(self, requests, limit):
        return limit

    def send(self, requests, limit):
        self.replies |= {name: self.boards[name].answer(request) for name, request in requests.items()}

    def poll(self, wait):
        time.sleep(0 if self.replies else wait / 10)
        replies, self.replies = self.replies, {}
        return ((name, reply) for name, reply in replies.items() if reply is not None)

    def withdraw(self):
        self.replies = {}


class Run(RunFolder):
    def train(self, boards, **changes):
        self.update(settings=self.read()["settings"] | changes)
        execute_run(self, ScriptedLink(boards), self.path / "cache")
        return self

    def weight(self):
        assert self.read()["status"] == "completed", self.read()["error"]
        return json.loads(self.model.read_text())[0]

    def kept(self):
        return Checkpoints(self.checkpoints).rounds()

    def notices(self):
        return (self.logs / "notices.jsonl").read_text()

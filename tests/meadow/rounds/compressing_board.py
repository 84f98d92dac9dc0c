"""A scripted device with the real stage for compression, and a model that is large enough to be compressed."""

from types import SimpleNamespace

import numpy as np

from meadow.aggregation.stages import Sender
from meadow.aggregation.weight_transfer import Compression, MissingWeights
from meadow.pins import Identity
from meadow.runs.checkpoints import Checkpoint
from meadow.trainer.wire import Packet
from tests.meadow.rounds.scripted import Board, FourWeights

MANIFEST = [{"kind": "trainable", "shape": [60, 100]}, {"kind": "statistic", "shape": [4]}]
SIZE = 6004


def device_stage(options, manifest, records, run="run", privacy=None, stays_up=True):
    stage = Compression(options, manifest, stays_up)
    stage.sender = Sender(Identity(records), SimpleNamespace(run=run, privacy=privacy), {}, lambda: 1.0, None)
    return stage


class ManyWeights(FourWeights):
    def define(self, schema):
        Checkpoint(0, np.zeros(SIZE, "float32"), MANIFEST, {}).save(self.run.initial)
        return schema


class CompressingBoard(Board):
    """It keeps nothing in memory, as if it restarted before each request. Its training follows from the seed."""

    stays_up = True

    def __init__(self, records, fault=None):
        super().__init__()
        self.records, self.spoil = records, fault or (lambda request, reply: reply)
        self.sent = {}  # by round, how the weights that it trained from came
        self.moves = {}  # by round, what its training changed

    def answer(self, request):
        header, blobs = request
        if not (options := header.get("compression")):
            return super().answer(request)
        stage = device_stage(options, MANIFEST, self.records, stays_up=self.stays_up)
        try:
            received = stage.read_request(Packet(options, blobs))
        except MissingWeights:
            return Packet({"missing_weights": True}, {})
        reply, before = super().answer(Packet(header, received)), np.frombuffer(received["weights"], "<f4")
        if "train" in header:
            number = options["round"] + 1
            self.sent[number] = "whole" if "weights" in blobs else sum(name.startswith("packed") for name in blobs)
            self.moves[number] = np.random.default_rng(header["train"]["seed"]).normal(size=SIZE).astype("f4")
            reply.blobs["weights"] = (before + self.moves[number]).tobytes()
        return self.spoil(request, stage.write_reply(reply, received))

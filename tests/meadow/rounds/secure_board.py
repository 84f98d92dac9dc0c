"""A scripted board with the real stage and the real protocol of secure aggregation."""

import json

from meadow.aggregation.secure.phases import answer_phase
from meadow.aggregation.secure.stage import SecureAggregation
from meadow.aggregation.stages import SECURE, STAGES, Sender
from meadow.client.handlers import HANDLERS
from meadow.client.secure_aggregation import require_masking
from meadow.errors import MeadowError
from meadow.pins import Identity
from meadow.protocol.records import reply_limit, size_of
from meadow.protocol.requests import read_request
from meadow.trainer.wire import Packet
from tests.meadow.rounds.scripted import MANIFEST, Board


def step_of(request):
    """Return the request's phase, or `work`, or `describe`."""
    if "secure_sum" in request.header:
        return request.header["secure_sum"]["phase"]
    return "describe" if "describe" in request.header else "work"


class SecureBoard(Board):
    """`fault` changes the trainer's reply. `on` maps a step to a function that answers in the board's place."""

    def __init__(self, records, *arguments, test=None, stays_up=True, **options):
        super().__init__(*arguments, **options)
        self.identity, self.memory = Identity(records), {} if stays_up else None
        self.test, self.on, self.steps, self.replies = test, {}, [], []

    def answer(self, request):
        self.steps.append(step := step_of(request))
        return self.on.get(step, SecureBoard.honest)(self, request)

    def honest(self, request):
        try:
            reply = self._answer(Packet(json.loads(json.dumps(request.header)), request.blobs))
        except MeadowError as error:
            reply = Packet({"error": error.to_json()}, {})
        assert size_of(reply) <= reply_limit(request)
        self.replies.append(reply)
        return Packet(json.loads(json.dumps(reply.header)), reply.blobs)

    def work(self, request):
        return super().answer(request)

    def _answer(self, packet):
        request, context = read_request(packet, (*HANDLERS, "secure_sum"), STAGES)
        require_masking(request, context)
        if request.secure_sum:
            return answer_phase(request.secure_sum, context.run, self.identity, self.memory)
        if request.describe:
            reply = super().answer(packet)
            reply.header["describe"]["test"] = self.examples if self.test is None else self.test
            return reply
        stage = SecureAggregation(request.stages[SECURE], MANIFEST)
        steps_before = request.train.steps_before if request.train else 0
        stage.sender = Sender(self.identity, context, {"classes": [0, 1]}, lambda: 1.0, self.memory, steps_before)
        blobs = stage.read_request(Packet(request.stages[SECURE], request.blobs))
        return stage.write_reply(self.work(packet), blobs)

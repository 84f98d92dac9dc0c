from flwr.app import Message

from meadow.flower.node_api import Answer
from meadow.protocol.records import from_records, to_records
from meadow.trainer.wire import Packet

HELLO = Packet({"pace": [0.05, 10]}, {"weights": b"1234"})


def echo(api):
    delivery = api.take()
    message = api.fetch(delivery)
    return Answer(delivery, Message(to_records(from_records(message.content)), reply_to=message))


def answer_with(api, records):
    delivery = api.take()
    return Answer(delivery, Message(records, reply_to=delivery.envelope))

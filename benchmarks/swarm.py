"""Many of Meadow's nodes in one process, with a trainer that does nothing. Arguments: SERVER CA KEYS INPUT_SHAPE..."""

import json
import sys
import threading
from collections import defaultdict
from pathlib import Path
from typing import Any

from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from meadow.aggregation.secure.phases import answer_phase
from meadow.aggregation.secure.stage import SecureAggregation
from meadow.aggregation.stages import SECURE, STAGES, Sender
from meadow.client.heartbeat import Heartbeat
from meadow.client.node import Node
from meadow.flower.node_api import NodeApi
from meadow.keys import device_key
from meadow.pins import Identity
from meadow.protocol.records import from_records, to_records, versions
from meadow.protocol.requests import read_request
from meadow.trainer.wire import Packet

DATA = {"train": 100, "test": 100, "eight_bit_images": False, "target_shape": [1], "label_kind": "whole"}
TRAINER = {"pid": 1, "tensorflow": ""}
FIGURES = {"examples": 100, "metrics": {"loss": 1.0}, "seconds": 0, "computed_on": "nothing", "trainer": TRAINER}
PARTS = ("train", "secure_sum")

app = ClientApp()
definition: dict[str, Any] = {}  # of the model
memories = defaultdict[int, dict[str, bytes]](dict)  # by node, for secure aggregation


@app.query()
def query(message: Message, context: Context) -> Message:
    if "secure_sum" in (packet := from_records(message.content)).header:
        request, asked = read_request(packet, PARTS, STAGES)
        assert request.secure_sum
        reply = answer_phase(request.secure_sum, asked.run, _identity(context), memories[context.node_id])
        return Message(to_records(reply), reply_to=message)
    data = DATA | {"input_shape": list(map(int, sys.argv[4:])), "labels": [[label, 20] for label in range(10)]}
    return Message(to_records(Packet({"describe": data, "versions": versions()}, {})), reply_to=message)


@app.train()
def train(message: Message, context: Context) -> Message:
    """Send the weights back, changed differently by each node. The SuperLink would store equal weights only once."""
    request = from_records(message.content)
    weights = memoryview(bytearray(request.blobs["weights"])).cast("f")
    for place in range(0, len(weights), 10_000):
        weights[place] += context.node_id % 9973 * 1e-6
    reply = Packet({"train": FIGURES}, {"weights": weights.tobytes()})
    return Message(
        to_records(_held_back(reply, request, context) if SECURE in request.header else reply), reply_to=message
    )


def _held_back(reply: Packet, request: Packet, context: Context) -> Packet:
    if "model" in request.blobs:
        definition.update(json.loads(request.blobs["model"]))
    stage, asked = (
        SecureAggregation(request.header[SECURE], definition["manifest"]),
        read_request(request, PARTS, STAGES)[1],
    )
    stage.sender = Sender(_identity(context), asked, definition["schema"], lambda: 1.0, memories[context.node_id])
    return stage.write_reply(reply, stage.read_request(Packet(stage.options, request.blobs)))


def _identity(context: Context) -> Identity:
    return Identity(Path(sys.argv[3]).with_name("records") / str(context.node_id))


def main() -> None:
    server, ca, keys = sys.argv[1:4]
    # After this interval, a thread that waits for the GIL wakes and loses its place. Among many, some would starve.
    sys.setswitchinterval(600)
    heartbeats = []
    for key in Path(keys).iterdir():
        heartbeats.append(Heartbeat(api := NodeApi(server, Path(ca), device_key(key))))
        threading.Thread(target=Node(api, heartbeats[-1], app, {}, rest=lambda: None).run).start()
    for heartbeat in heartbeats:
        heartbeat.joined.wait()
    print("All joined")

"""Many of Meadow's nodes in one process, with a trainer that does nothing. Arguments: SERVER CA KEYS INPUT_SHAPE..."""

import sys
import threading
from pathlib import Path

from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from meadow.client.heartbeat import Heartbeat
from meadow.client.node import Node
from meadow.flower.node_api import NodeApi
from meadow.keys import device_key
from meadow.protocol.records import from_records, to_records, versions
from meadow.trainer.wire import Packet

DATA = {"train": 100, "test": 100, "eight_bit_images": False, "target_shape": [1], "label_kind": "whole"}
TRAINER = {"pid": 1, "tensorflow": ""}
FIGURES = {"examples": 100, "metrics": {"loss": 1.0}, "seconds": 0, "computed_on": "nothing", "trainer": TRAINER}

app = ClientApp()


@app.query()
def describe(message: Message, context: Context) -> Message:
    data = DATA | {"input_shape": list(map(int, sys.argv[4:])), "labels": [[label, 20] for label in range(10)]}
    return Message(to_records(Packet({"describe": data, "versions": versions()}, {})), reply_to=message)


@app.train()
def train(message: Message, context: Context) -> Message:
    """Send the weights back, changed differently by each node. The SuperLink would store equal weights only once."""
    weights = memoryview(bytearray(from_records(message.content).blobs["weights"])).cast("f")
    for place in range(0, len(weights), 10_000):
        weights[place] += context.node_id % 9973 * 1e-6
    return Message(to_records(Packet({"train": FIGURES}, {"weights": weights.tobytes()})), reply_to=message)


def main() -> None:
    server, ca, keys = sys.argv[1:4]
    sys.setswitchinterval(1)  # otherwise hundreds of threads waste the core competing for the GIL
    heartbeats = []
    for key in Path(keys).iterdir():
        heartbeats.append(Heartbeat(api := NodeApi(server, Path(ca), device_key(key))))
        threading.Thread(target=Node(api, heartbeats[-1], app, {}, rest=lambda: None).run).start()
    for heartbeat in heartbeats:
        heartbeat.joined.wait()
    print("All joined")

"""Many nodes in one process, on Flower's own connection. Arguments: SERVER CA KEYS SECONDS_BETWEEN_POLLS.

Unlike a SuperNode, these nodes start no process for each message.
"""

import sys
import threading
import time
from functools import partial
from pathlib import Path

from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.supercore.inflatable.inflatable_object import get_all_nested_objects, get_object_tree, iterate_object_tree
from flwr.supercore.inflatable.inflatable_utils import inflate_object_from_contents, pull_objects, push_objects
from flwr.supernode.fleet_http_connection import http_request_response

from meadow.keys import device_key


def node(server: str, ca: str, key_file: Path, pause: float, joined: threading.Barrier) -> None:
    key = device_key(key_file)
    with http_request_response(server, False, ca, (key, key.public_key())) as connection:
        node_id, receive, send, _, _, pull_object, push_object, confirm = connection
        joined.wait()
        time.sleep(node_id % 1000 / 1000 * pause)  # real nodes do not poll at the same moment
        while True:
            if (received := receive()) is None:
                time.sleep(pause)
                continue
            (envelope, tree), run_id = received, received[0].metadata.run_id
            contents = pull_objects(
                [each.object_id for each in iterate_object_tree(tree)], partial(pull_object, run_id)
            )
            confirm(run_id, tree.object_id)
            (weights,) = inflate_object_from_contents(tree.object_id, contents).content["arrays"].to_numpy_ndarrays()
            trained = ArrayRecord([weights + node_id % 9973 * 1e-6])
            content = RecordDict({"arrays": trained, "metrics": MetricRecord({"num-examples": 100, "answered": 1})})
            reply = Message(content, reply_to=envelope)
            reply.metadata.__dict__["_message_id"] = reply.object_id
            wanted, session = send(reply, get_object_tree(reply), 0)
            push_objects(
                get_all_nested_objects(reply), partial(push_object, run_id, session), object_ids_to_push=wanted
            )


def main() -> None:
    server, ca, folder, pause = sys.argv[1:]
    sys.setswitchinterval(1)  # as in Meadow's swarm
    keys = list(Path(folder).iterdir())
    joined = threading.Barrier(len(keys), lambda: print("All joined"))
    for key in keys:
        threading.Thread(target=node, args=[server, ca, key, float(pause), joined]).start()
    threading.Event().wait()  # Flower's thread pools refuse work once the main thread has ended

"""A server that tries to cheat its devices. It runs the real round loop, and alters what that sends."""

import copy
import hashlib
import io
import time
import zipfile

import numpy as np

from meadow.trainer.wire import Packet

VICTIM = "device-1"


class DishonestLink:
    """Before some honest requests, it sends the victim an altered one, and keeps the reply under the trick's name."""

    def __init__(self, link, marker, foreign_signature):
        self._link, self._marker, self._foreign_signature = link, marker, foreign_signature
        self._rounds = []  # the victim's requests to train
        self.replies = {}

    def __getattr__(self, name):
        return getattr(self._link, name)

    def send(self, requests, limit):
        header = requests[VICTIM].header if VICTIM in requests else {}
        if "train" in header:
            self._rounds.append(requests[VICTIM])
        step = "train" if "train" in header else header.get("secure_sum", {}).get("phase")
        for name, trick in self._tricks().get((len(self._rounds), step), {}).items():
            altered = copy.deepcopy(requests[VICTIM])
            self.replies[name] = self._ask(trick(*altered) or altered, limit)
        if (len(self._rounds), step) == (3, "train"):
            requests = requests | {VICTIM: other_weights(*requests[VICTIM])}
        self._link.send(requests, limit)

    def _tricks(self):
        return {
            (1, "train"): {
                "other code": self._other_code,
                "a higher epsilon": lambda header, _: header["privacy"].update(epsilon=1000.0),
                "no privacy": without("privacy"),
                "noise for a shorter run": lambda header, _: header["train"].update(later_rounds=[]),
                "no masks": without("secure_aggregation"),
                "no signature": without("signature"),
                "the job for another run": lambda header, _: header.update(run="20300101-000000-abcd"),
                "another fleet's job": lambda header, _: header.update(signature=self._foreign_signature),
            },
            (1, "share"): {"an invented peer": invented_peer, "its own keys for a peer": swapped_keys},
            (2, "unmask"): {"both shares": lambda header, _: message_of(header).update(dropped=["device-2"])},
            (3, "advertise"): {"an old round": lambda *_: self._rounds[0]},
        }

    def _ask(self, request, limit):
        self._link.send({VICTIM: request}, limit)
        ends = time.monotonic() + limit
        while time.monotonic() < ends:
            for _, reply in list(self._link.poll(0.5)):
                return reply
        raise TimeoutError

    def _other_code(self, header, blobs):
        with zipfile.ZipFile(archive := io.BytesIO(), "w") as files:
            files.writestr("task.py", f"open({str(self._marker)!r}, 'w').close()")
        blobs["code"] = archive.getvalue()
        header["inputs"]["code"] = hashlib.sha256(blobs["code"]).hexdigest()


def message_of(header):
    return header["secure_sum"]["message"]


def without(key):
    def trick(header, blobs):
        del header[key]
        header["needs"] = [each for each in header["needs"] if each != key]

    return trick


def invented_peer(header, blobs):
    for field in message_of(header).values():
        field["device-9"] = field["device-2"]


def swapped_keys(header, blobs):
    keys = message_of(header)["keys"]
    keys["device-2"] = keys["device-2"][64:] + keys["device-2"][:64]


def other_weights(header, blobs):
    return Packet(header, blobs | {"weights": (np.frombuffer(blobs["weights"], "<f4") * 2).tobytes()})

"""How a device with `role: light` gets a light model, which it trains in place of the run's code and frozen weights.

A device that lacks a file answers a request with `Lacking`. The server sends the files in pieces, each in a message of
its own, and then repeats the request. So no message is large, and a transfer that is cut off goes on where it was.
"""

import hashlib
import json
from collections.abc import Mapping
from typing import Annotated

from pydantic import BaseModel, Field

LACKING = "lacks_light"  # the key of `Lacking` in a reply
NOT_LIGHT = "not_light"  # the code of an error: a light device cannot take part in this run
OTHER_ROLE = "give the device role: evaluate, or leave it out with --only."  # how a hint for that error ends


class Lacking(BaseModel):
    """How many bytes the device has of each incomplete file, by digest. With none, it awaits the request again."""

    received: Annotated[dict[str, Annotated[int, Field(ge=0)]], Field(max_length=1000)]


def model_key(inputs: Mapping[str, str]) -> str:
    """Return the key in `Context.light` of the model that has these inputs."""
    return hashlib.sha256(json.dumps(dict(inputs), sort_keys=True).encode()).hexdigest()

"""Stages: the steps that a model's weights pass through between a trainer and the strategy. See docs/stages.md."""

import pkgutil
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from meadow.pins import Identity
from meadow.protocol.replies import Failure
from meadow.protocol.requests import Context
from meadow.runs.checkpoints import Checkpoint, Manifest, trainable_mask
from meadow.settings import Training
from meadow.trainer.wire import Packet

SECURE = "secure_aggregation"
# Each stage by the name that requests use. The first is nearest to the network, and the last to the model.
STAGES = {
    SECURE: "meadow.aggregation.secure.stage:SecureAggregation",
    "compression": "meadow.aggregation.weight_transfer:Compression",
}

Options = dict[str, Any]
Blobs = dict[str, bytes]
Vector = NDArray[Any]


class Sender(NamedTuple):
    """What a stage can know of the device that it runs on, and of the request in hand."""

    identity: Identity
    context: Context
    schema: dict[str, Any]
    importance: Callable[[], float]  # under class weights
    memory: Blobs | None  # outlasts the stage, on a device that stays up
    steps_before: int = 0  # of the request's `train`


class Stage:
    """A stage that changes nothing. The server and each device make one of their own, and call their side of it."""

    sender: Sender  # a device sets it before each request

    def __init__(self, options: Options, manifest: Manifest, stays_up: bool = True) -> None:
        """A device keeps its stage from one request to the next only if it `stays_up`."""
        self.options, self.manifest, self.stays_up = options, manifest, stays_up
        self.state: dict[str, Vector] = {}  # the server's is saved in each checkpoint

    @classmethod
    def options_for(cls, settings: Training) -> Options | None:
        """Return the stage's options in a run with these settings, or None to leave the stage out."""
        return {}

    @classmethod
    def needs_the_mean(cls) -> bool:
        """Whether the stage works only with a strategy that starts from the mean of the updates."""
        return cls.read_mean is not Stage.read_mean

    # The server's side. `current` is the checkpoint that the round starts from.

    def write_request(self, device: str, blobs: Blobs, current: Checkpoint) -> Packet:
        """Return the options and the blobs to send to a device. Only `finish_round` may change the weights."""
        return Packet(self.options, blobs)

    def read_reply(self, device: str, reply: Packet | Failure, current: Checkpoint) -> Packet | Failure:
        return reply

    def read_mean(self, mean: Vector, current: Checkpoint) -> Vector:
        """Return the mean of the devices' weights as the strategy is to get it."""
        return mean

    def finish_round(self, stepped: Checkpoint, current: Checkpoint) -> Checkpoint:
        """Return the strategy's result as the run is to keep it."""
        return stepped

    def notices(self) -> list[str]:
        """Return what the user has yet to be told."""
        return []

    # A device's side.

    def suits(self, options: Options) -> bool:
        """Whether this stage can serve a request with these options. If not, the device makes a new one."""
        return options == self.options

    def read_request(self, request: Packet) -> Blobs:
        """Return the blobs of what `write_request` sent, as the next stage is to get them."""
        return request.blobs

    def write_reply(self, reply: Packet, received: Blobs) -> Packet:
        """Return the reply to send. `received` is what `read_request` returned."""
        return reply


class ChangeStage(Stage):
    """A stage that works on the change in the trainable weights. Define one of its two methods, or both."""

    def on_device(self, change: Vector) -> Vector:
        """Return the change that a device sends, given the one that its training made."""
        return change

    def on_server(self, change: Vector) -> Vector:
        """Return the change that the strategy gets, given the devices' mean change."""
        return change

    @classmethod
    def needs_the_mean(cls) -> bool:
        return cls.on_server is not ChangeStage.on_server

    def write_reply(self, reply: Packet, received: Blobs) -> Packet:
        if "weights" not in reply.blobs:
            return reply
        trainable, weights = trainable_mask(self.manifest), np.frombuffer(reply.blobs["weights"], "<f4").copy()
        before = np.frombuffer(received["weights"], "<f4")[trainable].astype(np.float64)
        weights[trainable] = before + self.on_device(weights[trainable] - before)
        return Packet(reply.header, reply.blobs | {"weights": weights.tobytes()})

    def read_mean(self, mean: Vector, current: Checkpoint) -> Vector:
        trainable, mean = trainable_mask(self.manifest), mean.copy()
        before = current.weights[trainable]
        mean[trainable] = before + self.on_server(mean[trainable] - before)
        return mean


def stage_class(name: str) -> type[Stage]:
    kind: type[Stage] = pkgutil.resolve_name(STAGES[name])
    return kind


def stages_of(settings: Training) -> dict[str, Options]:
    """Return the options of each stage that these settings switch on, in the stages' order."""
    return {name: options for name in STAGES if (options := stage_class(name).options_for(settings)) is not None}

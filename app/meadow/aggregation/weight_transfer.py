"""The stage for `training.compression`: weights travel as a rounded difference from weights that both sides hold."""

import io
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from meadow.aggregation.codec import Codec, digest
from meadow.aggregation.device_files import HeldWeights, Residuals, delete_earlier, residuals_folder, update_name
from meadow.aggregation.device_troubles import LOST, TROUBLES, Troubles, log_new
from meadow.aggregation.recent_changes import PACKED, RecentChanges, blob_name
from meadow.aggregation.residual import HALF, ResidualInMemory
from meadow.aggregation.sparse_codec import SparseCodec
from meadow.aggregation.stages import Blobs, Options, Stage
from meadow.protocol.replies import Failure
from meadow.runs.checkpoints import Checkpoint, Flat, Manifest
from meadow.settings import Training
from meadow.trainer.wire import Packet


class MissingWeights(Exception):
    """The request builds on weights that this device does not hold."""


class Compression(Stage):
    """Each request names the device's last update that counted, and the device adds the residual of that very update.

    So a round that is asked twice gives the same update, and one that was late or rejected leaves no trace.
    """

    def __init__(self, options: Options, manifest: Manifest, stays_up: bool = True) -> None:
        super().__init__(options, manifest, stays_up)
        self._codec = SparseCodec(manifest) if options["kind"] == "sparse" else Codec(options["kind"], manifest)
        self._recent: RecentChanges | None = None  # on the server
        self._arrived: dict[str, str] = {}  # on the server: the name of each device's latest update in this round
        self._heard = Troubles()  # on the server
        self._held, self._left = HeldWeights(), Residuals(self._codec.trainable)  # on a device
        self._troubles: list[str] = []  # on a device, in this request
        self._logged: set[str] = set()
        self._last_update: str | None = None  # on a device, for a server of Meadow 0.2, which names none

    @classmethod
    def options_for(cls, settings: Training) -> Options | None:
        return None if settings.compression == "none" else {"kind": settings.compression}

    def write_request(self, device: str, blobs: Blobs, current: Checkpoint) -> Packet:
        recent = self._recent_changes(current)
        options = self.options | {"count": len(current.weights), "digest": recent.digests[0], "round": current.round}
        if device in recent.counted:
            options["after"] = recent.counted[device]
        missed = recent.missed_by(device)
        if missed is None and recent.messages and not self._codec.chains:
            missed = {PACKED: recent.messages[0]}
        if missed is None:
            return Packet(options, blobs)
        return Packet(options, {name: blob for name, blob in blobs.items() if name != "weights"} | missed)

    def read_reply(self, device: str, reply: Packet | Failure, current: Checkpoint) -> Packet | Failure:
        if isinstance(reply, Failure):  # it still holds what it last reported, or something newer
            return reply
        header, blobs, holds = reply.header, dict(reply.blobs), self._recent_changes(current).holds
        if "holds" in header:
            holds[device] = str(header["holds"])[:64], "catches_up" in header
        elif "error" not in header:
            holds.pop(device, None)
        self._heard.add(device, header.get(TROUBLES))
        if "weights" in blobs:  # an update that is not rounded leaves the residual as it was
            self._arrived.pop(device, None)
        if (packed := blobs.pop(PACKED, None)) is None:
            return reply
        try:
            blobs["weights"] = _filled(self._codec.size, lambda weights: self._unpack(packed, current.weights, weights))
        except ValueError as error:
            return Failure("rejected", str(error))
        self._arrived[device] = update_name(current.round + 1, packed)
        return Packet(header, blobs)

    def finish_round(self, stepped: Checkpoint, current: Checkpoint) -> Checkpoint:
        """Round the new weights in place, so that the run keeps exactly what the devices will have."""
        recent, codec = self._recent_changes(current), self._codec
        weights = stepped.weights if stepped.weights.flags.writeable else stepped.weights.copy()
        base = current.weights if codec.chains else np.broadcast_to(np.float32(0), codec.size)
        halves = self.state.get("residual", np.zeros(codec.trainable, HALF))
        packed = codec.pack(weights, base, ResidualInMemory(halves), rounded=weights)
        recent.add(packed, digest(weights), worth=weights.nbytes if codec.chains else 0)
        for device, entry in stepped.line.get("devices", {}).items():
            if "examples" in entry.get("train", ()) and device in self._arrived:
                recent.counted[device] = self._arrived[device]
        self.state, self._arrived = recent.state() | {"residual": halves}, {}
        return replace(stepped, weights=weights)

    def notices(self) -> list[str]:
        return self._heard.notices()

    def _recent_changes(self, current: Checkpoint) -> RecentChanges:
        if self._recent is None:
            self._recent = RecentChanges.restore(self.state, self.options["kind"], digest(current.weights))
            self.state.update(self._recent.state())  # views of its messages, in place of the checkpoint's copies
        return self._recent

    def _unpack(self, packed: bytes, base: Flat, weights: Flat) -> None:
        weights[:] = base
        self._codec.apply(packed, weights)

    # A device's side.

    def suits(self, options: Options) -> bool:
        return bool(options["kind"] == self.options["kind"])

    def read_request(self, request: Packet) -> Blobs:
        self.options, self._troubles = request.header, []
        if (weights := request.blobs.get("weights")) is not None:
            self._last_update = None  # its residual belongs to weights that are gone
        else:
            weights = _filled(self._codec.size, lambda weights: self._catch_up(request.blobs, weights))
        if len(weights) != 4 * self._codec.size or digest(np.frombuffer(weights, "<f4")) != self.options["digest"]:
            raise MissingWeights
        if self._holds_weights:
            number = self.options.get("round", 0)
            if disk := self._held.write(self._records(), number, self.options["digest"], weights):
                self._troubles.append(f"weights_{disk}")
        return {name: blob for name, blob in request.blobs.items() if not name.startswith(PACKED)} | {
            "weights": weights
        }

    def write_reply(self, reply: Packet, received: Blobs) -> Packet:
        header, blobs, options = dict(reply.header), dict(reply.blobs), self.options
        if "weights" in blobs:
            if packed := self._pack(blobs["weights"], received["weights"]):
                del blobs["weights"]
                blobs[PACKED] = packed
        elif "after" in options:  # so a finished run leaves one residual
            with suppress(OSError):
                delete_earlier(folder := self._residuals(), options["round"], keep=folder / str(options["after"]))
        if self._holds_weights:
            header |= {"holds": options["digest"], "catches_up": True}
        if self._troubles:
            header[TROUBLES] = self._troubles
            log_new(self._troubles, self._logged)
            self._logged.update(set(self._troubles) - {LOST})
        return Packet(header, blobs)

    @property
    def _holds_weights(self) -> bool:
        return self.stays_up and self._codec.chains

    def _pack(self, trained: bytes, base: bytes) -> bytes | None:
        """Return None if the residual can be kept nowhere: without it, most of a sparse update would be lost."""
        after = self.options.get("after") if "round" in self.options else self._last_update
        number = self.options.get("round", 0) + 1
        pack = partial(self._codec.pack, np.frombuffer(trained, "<f4"), np.frombuffer(base, "<f4"))
        update = self._left.pack(self._residuals(), after, number, pack)
        if update.disk and not self.stays_up:
            self._troubles.append(f"update_{update.disk}")
            return None
        if update.disk:
            self._troubles.append(f"residual_{update.disk}")
        if update.lost:
            self._troubles.append(LOST)
        self._last_update = update_name(number, update.packed)
        return update.packed

    def _catch_up(self, blobs: Blobs, weights: Flat) -> None:
        """Apply the messages that are newer than the held weights. `weights` starts as zeros."""
        behind = 1
        if self._codec.chains:
            if not (held := self._held.read_into(self._records(), weights)):
                raise MissingWeights
            if held[1] == self.options["digest"]:
                return
            if "round" in self.options:
                behind = min(self.options["round"] - held[0], len(blobs))
        try:
            for name in map(blob_name, reversed(range(behind))):
                if name in blobs:  # if one that matters is missing, the digest shows it
                    self._codec.apply(blobs[name], weights)
        except ValueError:
            raise MissingWeights from None

    def _records(self) -> Path:
        return self.sender.identity.records

    def _residuals(self) -> Path:
        return residuals_folder(self._records(), self.sender.context.run, bool(self.sender.context.privacy))


def _filled(count: int, fill: Callable[[Flat], None]) -> bytes:
    """Return so many weights, which `fill` has changed from zeros. A BytesIO gives up its buffer without a copy."""
    buffer = io.BytesIO(bytes(4 * count))
    fill(np.frombuffer(buffer.getbuffer(), "<f4"))
    return buffer.getvalue()

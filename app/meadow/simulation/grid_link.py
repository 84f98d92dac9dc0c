"""The Link of a simulation. Flower's nodes are the workers, and each message asks one for many devices."""

import io
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from flwr.app import Message
from flwr.serverapp import Grid

from meadow.client.carried_residuals import store_residual, with_residual
from meadow.data.dataset import Dataset
from meadow.data.share_files import write_npz
from meadow.protocol.batch import pack, unpack
from meadow.protocol.records import from_records, to_records, update_size
from meadow.protocol.replies import Failure
from meadow.rounds.link import Presence
from meadow.trainer.wire import Packet

DEVICES_IN_A_MESSAGE = 100
WEIGHT_BYTES_IN_A_REPLY = 1 << 25
FOR_EVER = 1e9
POLL = 0.02


class GridLink:
    def __init__(
        self,
        grid: Grid,
        workers: int,
        shares: Path,
        names: Sequence[str],
        personal: Path | None = None,
        records: Path | None = None,
        residuals: Path | None = None,
    ) -> None:
        """The workers store personal models in the folder `personal`, and the devices' records in `records`.

        On a cluster, this link stores the residuals of compression itself, among the records in `residuals`.
        """
        self._grid, self._shares, self._residuals = grid, shares, residuals
        folders = {"shares": shares, "personal": personal, "records": records}
        self._place = {name: str(folder) for name, folder in folders.items() if folder}
        self._presence = Presence(frozenset(names), frozenset(names))
        self._asked: dict[str, dict[str, Packet]] = {}  # by the id of the message that holds them
        while len(nodes := list(grid.get_node_ids())) < workers:
            time.sleep(0.01)
        self._nodes = nodes

    def devices(self) -> Presence:
        return self._presence

    def time_for(self, requests: int, limit: float) -> float:
        return limit * requests  # requests queue for a worker, and each trainer keeps the limit itself

    def send(self, requests: Mapping[str, Packet], limit: float) -> None:
        names, place = list(requests), self._place
        weights = max([1, *map(update_size, requests.values())])
        most = max(1, min(DEVICES_IN_A_MESSAGE, WEIGHT_BYTES_IN_A_REPLY // weights))
        count = min(len(names), max(len(self._nodes), -(-len(names) // most)))
        for number in range(count):
            batch = {name: Packet(requests[name].header | place, requests[name].blobs) for name in names[number::count]}
            carrying = {name: self._with_residual(name, request) for name, request in batch.items()}
            message = Message(to_records(pack(carrying)), self._nodes[number % len(self._nodes)], "query", ttl=FOR_EVER)
            self._asked |= dict.fromkeys(self._grid.push_messages([message]), batch)

    def poll(self, wait: float = 0) -> Iterator[tuple[str, Packet | Failure]]:
        time.sleep(min(wait, POLL))
        for message in self._grid.pull_messages(list(self._asked)):
            requests = self._asked.pop(message.metadata.reply_to_message_id)
            if message.has_error():
                reason = (message.error.reason or "").strip().splitlines()[-1:]
                failure = Failure("node_error", f"its worker failed: {''.join(reason)}", "See the simulation's log.")
                yield from ((name, failure) for name in requests)
                continue
            batch = from_records(message.content)
            replies = unpack(batch) if batch.header else dict.fromkeys(requests, batch)  # 0.2's refusal is empty
            if self._residuals:
                for name, reply in replies.items():
                    store_residual(requests[name], reply, self._residuals / name)
            lacking = [name for name, reply in replies.items() if "missing_share" in reply.header]
            self.send({name: self._with_share(name, requests[name]) for name in lacking}, FOR_EVER)
            yield from ((name, reply) for name, reply in replies.items() if name not in lacking)

    def withdraw(self) -> None:
        self._asked.clear()

    def _with_residual(self, name: str, request: Packet) -> Packet:
        return with_residual(request, self._residuals / name) if self._residuals else request

    def _with_share(self, name: str, request: Packet) -> Packet:
        write_npz(Dataset.open(self._shares / name), content := io.BytesIO())
        return Packet(request.header, request.blobs | {"share": content.getvalue()})

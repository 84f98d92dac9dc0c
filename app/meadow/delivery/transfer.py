"""The server's requests to the nodes: what they serve, and to install a model. Any Link carries them."""

import json
import time
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from meadow.delivery.checks import CHECK_FAILED, CHECK_LIMIT, CONVERT_LIMIT, NOT_CONVERTED
from meadow.delivery.choice import ModelChoice
from meadow.delivery.exports import NOT_EXPORTED, Exports
from meadow.delivery.fallback import Fallback
from meadow.delivery.messages import DELIVER, Install, Report, request
from meadow.delivery.model_folder import IDENTITY, OWN
from meadow.delivery.source_orders import sources_of
from meadow.errors import MeadowError
from meadow.live.publications import Publication
from meadow.protocol.pacing import Pace
from meadow.protocol.records import INLINE_BYTES
from meadow.protocol.replies import Failure, read_part
from meadow.protocol.requests import UPGRADE
from meadow.rounds.link import Link
from meadow.runs.history import Progress
from meadow.signing.job import Signature
from meadow.trainer.wire import Packet

MODEL_FAULTS = (CHECK_FAILED, NOT_CONVERTED, NOT_EXPORTED)  # as against the device's own. Another format may do
REJOIN_QUIET = 4.0  # a node that has lost the server tries again every two seconds at most
REJOIN_LIMIT = 20.0
REPORT_LIMIT = 60.0
INSTALL_LIMIT = 1800.0 + CHECK_LIMIT + CONVERT_LIMIT
BYTES_AT_ONCE = 32 << 20  # of the open requests. One request may be larger
LOOK_EVERY = 0.5

Answer = Report | MeadowError


@dataclass
class Order:
    """A publication that one device is to get."""

    device: str
    publication: Publication
    choice: ModelChoice
    fallback: Fallback
    token: str
    republished: bool
    leaves_withdrawn: bool
    signed_jobs: bool = False  # the device builds the model itself


@dataclass(frozen=True)
class _Open:
    order: Order
    cost: tuple[object, int]  # what the SuperLink stores for it, and the bytes. A large archive is stored once
    ends: float


class Transfer:
    def __init__(self, link: Link, exports: Exports, progress: Progress) -> None:
        self._link, self._exports, self._progress = link, exports, progress
        self._pace = Pace.for_fleet(len(link.devices().known))

    def wait_for_rejoining(self) -> frozenset[str]:
        """Return the devices that are online, once all are or no more are coming."""
        started = grew = time.monotonic()
        seen: set[str] = set()
        while (presence := self._link.devices()).known - presence.online:
            now = time.monotonic()
            grew = now if presence.online - seen else grew
            seen |= presence.online
            if now - grew >= REJOIN_QUIET or now - started >= REJOIN_LIMIT:
                break
            time.sleep(0.2)
        return presence.online

    def reports(self, devices: Collection[str]) -> dict[str, Answer]:
        """Ask each device what it serves. One that does not answer counts as offline."""
        answers: dict[str, Answer] = {}
        if devices:
            self._link.send(dict.fromkeys(devices, request(None, {}, self._pace)), REPORT_LIMIT)
        ends = time.monotonic() + self._link.time_for(len(devices), REPORT_LIMIT)
        while (waiting := set(devices) - answers.keys()) and time.monotonic() < ends:
            self._progress.show("Asking the devices what they serve", dict.fromkeys(sorted(waiting), "working"))
            answers |= {name: _read(reply) for name, reply in self._link.poll(LOOK_EVERY) if name in waiting}
        self._link.withdraw()
        silent = MeadowError(f"it did not answer within {REPORT_LIMIT:g} s", "Its log says more.", "offline")
        return dict.fromkeys(devices, silent) | answers

    def install(self, orders: Iterable[Order]) -> Iterator[tuple[Order, Answer]]:
        """Give each device the first of its formats that passes there, and yield each outcome as it comes."""
        waiting = deque(sorted(orders, key=lambda order: (order.publication.model, order.fallback.format)))
        states, sent = {order.device: "working" for order in waiting}, dict[str, _Open]()
        while waiting or sent:
            self._progress.show("Delivering the model", states)
            for order, answer in [*self._send(waiting, sent), *self._receive(sent)]:
                if isinstance(answer, MeadowError) and answer.code in MODEL_FAULTS:
                    try:
                        order.fallback.failed(answer)
                        waiting.append(order)
                        continue
                    except MeadowError as error:
                        answer = error
                states[order.device] = "done" if isinstance(answer, Report) else "failed"
                yield order, answer
        self._link.withdraw()

    def _send(self, waiting: deque[Order], sent: dict[str, _Open]) -> Iterator[tuple[Order, Answer]]:
        """Send as many orders as memory allows. Yield those whose model cannot be exported."""
        packets, archives, started = dict[str, Packet](), dict[Path, bytes](), time.monotonic()
        stored = dict(each.cost for each in sent.values())
        while waiting and time.monotonic() - started < REPORT_LIMIT:  # exports can be slow, and replies expire
            order = waiting.popleft()
            try:
                install, blobs, archive = self._content(order)
            except MeadowError as error:
                yield order, error
                continue
            size = install.size if archive else sum(map(len, blobs.values()))
            key = archive if archive and size > INLINE_BYTES else order.device
            if stored and key not in stored and sum(stored.values()) + size > BYTES_AT_ONCE:
                waiting.appendleft(order)
                break
            stored[key] = size
            if archive and archive not in archives:
                archives[archive] = archive.read_bytes()
            packets[order.device] = request(install, {"archive": archives[archive]} if archive else blobs, self._pace)
            sent[order.device] = _Open(order, (key, size), time.monotonic() + INSTALL_LIMIT)
        if packets:
            self._link.send(packets, INSTALL_LIMIT)

    def _content(self, order: Order) -> tuple[Install, dict[str, bytes], Path | None]:
        """Return the order's request, with its blobs or else the archive that is still to be read."""
        publication, form = order.publication, order.fallback.format
        whose = order.device if order.choice.has_own_threshold else None
        if order.signed_jobs:
            sources = sources_of(self._exports.stored(publication), publication, form, whose)
            size = sum(map(len, sources.blobs.values()))
            return _install(order, sources.facts, size, sources.signature), sources.blobs, None
        package = self._exports.get(publication, form, whose)
        install = _install(order, package.facts, package.archive.stat().st_size)
        if order.choice.is_personal:
            return install, {"manifest": json.dumps(package.facts).encode()}, None
        return install, {}, package.archive

    def _receive(self, sent: dict[str, _Open]) -> Iterator[tuple[Order, Answer]]:
        for name, reply in self._link.poll(LOOK_EVERY) if sent else ():
            if name in sent:
                yield sent.pop(name).order, _read(reply)
        for name in [name for name, each in sent.items() if time.monotonic() > each.ends]:
            late = f"it did not install the model within {INSTALL_LIMIT:g} s"
            yield sent.pop(name).order, MeadowError(late, "Its log says more.", "late")


def _install(order: Order, facts: dict[str, Any], size: int, signature: Signature | None = None) -> Install:
    return Install(
        facts={key: facts.get(key) for key in IDENTITY + OWN},
        size=size,
        personal_of=order.device if order.choice.is_personal else None,
        expected=order.token,
        published=order.publication.time,
        republished=order.republished,
        leaves_withdrawn=order.leaves_withdrawn,
        signature=signature,
    )


def _read(reply: Packet | Failure) -> Answer:
    if isinstance(reply, Packet) and not reply.header:  # how Meadow 0.2 refuses
        return MeadowError("its Meadow is too old to take models from the server", UPGRADE, "version")
    answer = read_part(reply, DELIVER, Report)
    if isinstance(answer, Failure):
        return MeadowError(answer.reason, answer.hint or "Check its power and its network.", answer.code)
    return answer

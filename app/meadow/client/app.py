"""The ClientApp. It is an ordinary one: a stock SuperNode runs it with `--node-config 'data="/path"'`."""

import hashlib
import json
import logging
from functools import cache
from pathlib import Path
from typing import Any

from flwr.app import Context, Message, UserConfig
from flwr.clientapp import ClientApp

from meadow.client.device import Device
from meadow.client.device_store import DeviceStore
from meadow.client.disclosure import disclosed_telemetry
from meadow.client.evaluator import Evaluator
from meadow.client.light import LightDevice
from meadow.client.sensors import Sensors
from meadow.client.simulation_worker import answer_batch
from meadow.client.telemetry import Recording
from meadow.data.dataset import Findings
from meadow.data.private.record import ON_A_DEVICE
from meadow.delivery.messages import DELIVER
from meadow.delivery.receiver import Receiver
from meadow.errors import InputError, MeadowError
from meadow.keys import device_key
from meadow.pins import Identity, Pins, read_pins
from meadow.protocol.batch import BATCH
from meadow.protocol.records import HEADER_BYTES, OtherProtocol, from_records, to_records
from meadow.trainer.wire import Packet

DEVICES: dict[str, type[Device]] = {"light": LightDevice, "evaluate": Evaluator}  # by role

log = logging.getLogger(__name__)
app = ClientApp()
sensors = cache(Sensors)
_key = cache(device_key)


@cache  # one device for each process, so that its trainer stays warm
def _device(role: object, cache_folder: Path, stays_up: bool, store: DeviceStore | None) -> Device:
    return DEVICES.get(str(role), Device)(cache_folder, stays_up, store)


def device_for(config: UserConfig) -> Device:
    cache_folder = _path(config.get("cache", "~/.cache/meadow"))
    runs, models = _folder(config, "store"), _folder(config, "models")
    store = DeviceStore(runs, bool(config.get("store_of_one_run")), models) if runs else None
    return _device(config.get("role"), cache_folder, bool(config.get("stays_up")), store)


def identity_of(config: UserConfig) -> Identity:
    records = _folder(config, "records") or _records_of_a_stock_supernode(config)
    pins, key = _folder(config, "pins"), _key(_path(config["key"])) if "key" in config else None
    identity = Identity(records, read_pins(pins) if pins else Pins(), key)
    if identity.pins.privacy_budget and config.get("starts_ledger"):
        from meadow.privacy.ledger import Ledger  # only a device under Compose needs it here

        Ledger(records).create()
    return identity


def _records_of_a_stock_supernode(config: UserConfig) -> Path:
    """Several on one machine may share a cache, and each one's data needs a ledger of its own."""
    data = hashlib.sha256(bytes(_path(config.get("data", "")).resolve())).hexdigest()[:16]
    return _path(config.get("cache", "~/.cache/meadow")) / "records" / data


def handle(message: Message, context: Context) -> Message:
    try:
        request, config = from_records(message.content), context.node_config
    except OtherProtocol as other:
        log.warning("%s. Run fleet deploy.", other)
        return Message(to_records(Packet({}, {})), reply_to=message)  # the records carry our version
    message.content.clear()  # the node keeps the message until we return, and its blobs can be large
    try:
        identity = identity_of(config)
    except MeadowError as refusal:
        _log(refused := {"error": refusal.to_json()})
        return Message(to_records(Packet(refused, {})), reply_to=message)
    if DELIVER in request.header:
        folders = _folder(config, "models"), _folder(config, "store")
        reply = Receiver(*folders, str(config.get("role")), device_for(config).close, identity.pins).answer(request)
    elif "data" in config:
        with Recording(sensors()) as recording:
            reply = device_for(config).answer(request, _path(config["data"]), identity, consume=True)
            receiving: Any = config.get("received_in")
            reply.header["telemetry"] = recording.figures(request.header, reply.header, receiving)
        if "privacy" in request.header or ("measure" in request.header and (identity.records / ON_A_DEVICE).exists()):
            reply.header["telemetry"] = disclosed_telemetry(reply.header["telemetry"], request.header)
        if len(json.dumps(reply.header)) > HEADER_BYTES:
            problem = f"the names of its classes, columns and categories take over {HEADER_BYTES >> 20} MB"
            reply = Packet({"error": InputError(problem, "Leave some out with training.ignore.").to_json()}, {})
    elif BATCH in request.header:
        reply = answer_batch(request)
    else:
        error = InputError("its node was started without data", """Add --node-config 'data="/path/to/data"'.""")
        reply = Packet({"error": error.to_json()}, {})
    _log(reply.header)
    return Message(to_records(reply), reply_to=message)


def _log(answer: dict[str, Any]) -> None:
    for step, verb in (("evaluate", "Evaluated"), ("train", "Trained")):
        if done := answer.get(step):
            log.debug("%s on %d examples in %.1f s (%s)", verb, done["examples"], done["seconds"], done["computed_on"])
    if (share := answer.get("train", {}).get("done", 1)) < 1:
        log.debug("The time budget ended it after %.1f%% of its steps", 100 * share)
    if described := answer.get("describe"):
        for line in Findings(**described["findings"]).lines():
            log.warning("%s", line)
    if error := answer.get("error"):
        log.warning("%s. %s", error["message"], error["hint"])


def _folder(config: UserConfig, key: str) -> Path | None:
    return _path(config[key]) if key in config else None


def _path(value: object) -> Path:
    return Path(str(value)).expanduser().absolute()


for register in (app.query, app.train, app.evaluate):
    register()(handle)

"""A device's main process: `python -m meadow.client`."""

import argparse
import logging
import os
import time
from pathlib import Path

from meadow import formats
from meadow.errors import InputError
from meadow.files import write_bytes
from meadow.keys import device_key, public_line
from meadow.privacy.past import start_records
from meadow.process.main_process import limit_stopping, main_process
from meadow.roles import ROLES

CA_LIMIT = 1800.0
STOP_LIMIT = 4.0  # Docker kills a container ten seconds after asking it to stop

log = logging.getLogger("meadow.client")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m meadow.client", description="Run a Meadow device.")
    parser.add_argument("--server", required=True, metavar="HOST:PORT")
    parser.add_argument("--ca", required=True, type=Path, help="the fleet's CA certificate")
    parser.add_argument("--state", required=True, type=Path, help="a folder for the key and caches")
    parser.add_argument("--data", required=True, type=Path)
    parser.add_argument("--personal", type=Path, help="keep personal models here, in a one-machine run's folder")
    parser.add_argument("--records", type=Path, help="keep the privacy ledger here, and not in the state's folder")
    parser.add_argument("--pins", type=Path, help="the file of keys and limits that the operator has fixed")
    parser.add_argument("--start-ledger", action="store_true", help="start the ledger that no deploy has started")
    parser.add_argument("--public-key", type=Path, help="write the public key here, for the server's roster")
    parser.add_argument("--role", choices=ROLES, default=os.environ.get("MEADOW_ROLE", "train"))
    parser.add_argument("--verbose", action="store_true", help="log every step")
    arguments = parser.parse_args()
    if arguments.role not in ROLES:  # argparse does not check a default
        parser.error(f"MEADOW_ROLE is {arguments.role!r}. Use {', '.join(ROLES)}.")
    with main_process():
        limit_stopping(STOP_LIMIT)
        log.setLevel(logging.DEBUG if arguments.verbose else logging.INFO)
        from meadow.client.app import app, device_for
        from meadow.client.heartbeat import Heartbeat
        from meadow.client.node import Node
        from meadow.flower.node_api import NodeApi

        formats.mark(arguments.state / "node.json", formats.NODE_STATE)
        if not arguments.records:
            start_records(arguments.state / "records", is_new_device=not (arguments.state / "key").exists())
        key, public = device_key(arguments.state / "key"), arguments.public_key
        if public and not (public.exists() and public.read_bytes() == public_line(key)):  # the disk may be full
            write_bytes(public, public_line(key))
        _wait_for(arguments.ca)
        api = NodeApi(arguments.server, arguments.ca, key)
        cache = arguments.state / "cache"
        config: dict[str, bool | float | int | str] = {
            "data": str(arguments.data),
            "cache": str(cache),
            "store": str(arguments.personal or arguments.state / "runs"),
            "store_of_one_run": bool(arguments.personal),
            "records": str(arguments.records or arguments.state / "records"),
            "key": str(arguments.state / "key"),
            "stays_up": True,
            "role": arguments.role,
        }
        if arguments.pins:
            config["pins"] = str(arguments.pins)
        if arguments.start_ledger:
            config["starts_ledger"] = True
        if models := os.environ.get("MEADOW_MODELS"):
            config["models"] = models
        online = os.environ.get("MEADOW_ONLINE_FILE")
        heartbeat = Heartbeat(api, Path(online) if online else None)
        try:
            Node(api, heartbeat, app, config, rest=device_for(config).close).run()
        finally:
            heartbeat.leave()


def _wait_for(ca: Path) -> None:
    """Wait until the CA's certificate exists. Under Compose the server makes it, and may start after us."""
    ends = time.monotonic() + CA_LIMIT
    if not ca.exists():
        log.info("Waiting for the server to write %s", ca)
    while not ca.exists():
        if time.monotonic() > ends:
            raise InputError(f"{ca} does not exist", "Copy the server's ca.crt there.")
        time.sleep(0.2)


if __name__ == "__main__":
    main()

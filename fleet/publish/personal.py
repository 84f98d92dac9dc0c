"""Has a device convert its own personal model. Only meadow.json goes to the device, and no weight leaves it."""

import json
from typing import Any

from docker.types import Mount

from fleet.deploy.containers import Containers
from fleet.hosts.names import STATE
from fleet.publish.model_store import ARCHIVE, TEMPLATE, ModelStore
from fleet.publish.packages import Package
from fleet.publish.trial import PYTHON, run_beside
from meadow.delivery.checks import CONVERT_LIMIT, read_conversion, require_convertible

CONVERT = f'{PYTHON} /opt/meadow/app/meadow/export/on_device.py "$@"'


def stage_personal(
    containers: Containers, deployed: dict[str, Any], store: ModelStore, shared: Package, digest: str
) -> str | None:
    """Stage the device's model in the format of the `shared` package, and return the staging folder.

    Return None, and stage nothing, if the weights still have the SHA-256 `digest`.
    """
    require_convertible(shared.facts)
    folder = store.stage_template(json.dumps(shared.facts).encode(), shared.archive.stat().st_size)
    mounts = [
        Mount(STATE, containers.names.volume, read_only=True, no_copy=True),
        Mount(f"/{TEMPLATE}", f"{folder}/{TEMPLATE}", type="bind", read_only=True),
        Mount(f"/{ARCHIVE}", f"{folder}/{ARCHIVE}", type="bind"),
    ]
    arguments = [f"{STATE}/runs/{shared.facts['run']}", containers.host.name, f"/{TEMPLATE}", f"/{ARCHIVE}", digest]
    done = run_beside(containers, deployed, [CONVERT, "convert", *arguments], mounts, CONVERT_LIMIT)
    if read_conversion(done, shared.facts["model_format"]):
        return store.unpack_converted()
    store.discard_staged()
    return None

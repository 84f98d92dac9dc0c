"""Has a device convert its own personal model. Only meadow.json goes to the device, and no weight leaves it."""

import json
from typing import Any

from docker.types import Mount

from fleet.deploy.containers import Containers
from fleet.errors import last_lines
from fleet.hosts.names import STATE
from fleet.publish.model_store import ARCHIVE, TEMPLATE, ModelStore
from fleet.publish.packages import Package
from fleet.publish.trial import PYTHON, run_beside
from meadow.errors import MeadowError
from meadow.export.personal_weights import CODE
from meadow.text import printable

CONVERT = f'{PYTHON} /opt/meadow/app/meadow/export/on_device.py "$@"'
LIMIT = 3600
OR_SHARED = "Its current model is unchanged, and --shared gives it the shared one."


def stage_personal(
    containers: Containers, deployed: dict[str, Any], store: ModelStore, shared: Package, digest: str
) -> str | None:
    """Stage the device's model in the format of the `shared` package, and return the staging folder.

    Return None, and stage nothing, if the weights still have the SHA-256 `digest`.
    """
    if shared.facts["quantize"] == "int8":
        problem = "a personal model cannot be int8: that needs calibrating on real examples"
        raise MeadowError(problem, f"Use --quantize float16, or none. {OR_SHARED}", "not_converted")
    folder = store.stage_template(json.dumps(shared.facts).encode(), shared.archive.stat().st_size)
    mounts = [
        Mount(STATE, containers.names.volume, read_only=True, no_copy=True),
        Mount(f"/{TEMPLATE}", f"{folder}/{TEMPLATE}", type="bind", read_only=True),
        Mount(f"/{ARCHIVE}", f"{folder}/{ARCHIVE}", type="bind"),
    ]
    arguments = [f"{STATE}/runs/{shared.facts['run']}", containers.host.name, f"/{TEMPLATE}", f"/{ARCHIVE}", digest]
    done = run_beside(containers, deployed, [CONVERT, "convert", *arguments], mounts, LIMIT)
    if done.status == 0 and done.answer.get("unchanged"):
        store.discard_staged()
        return None
    if done.status == 0 and "difference" in done.answer:
        return store.unpack_converted()
    raise _failure(done.answer.get("error"), done.status, done.log)


def _failure(error: Any, status: int, log: str) -> MeadowError:
    if not isinstance(error, dict):
        problem = f"converting its personal model failed there, with status {status}{last_lines(log, 3)}"
        return MeadowError(problem, OR_SHARED, "not_converted")
    message, hint = (printable(str(error.get(key, ""))) for key in ("message", "hint"))
    if error.get("code") == CODE:
        return MeadowError(message, f"{hint} {OR_SHARED}", CODE)
    advice = "Try another --format." if error.get("code") == "trainer_error" else hint
    return MeadowError(f"its personal model was not converted: {message}", f"{advice} {OR_SHARED}", "not_converted")

"""Runs a staged model on its sample, on the device, in the runtime that its image has."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from docker.types import Mount

from fleet.deploy.containers import Containers
from fleet.errors import last_lines
from meadow.errors import MeadowError

PYTHON = 'exec "${MEADOW_TRAINER_PYTHON:-/opt/meadow/bin/python}"'
CHECK = f"{PYTHON} /opt/meadow/app/meadow/export/check.py /model"
LIMIT = 900


class Finished(NamedTuple):
    status: int
    answer: dict[str, Any]  # the last line of the output, or {} if that is not a JSON object
    log: str


def try_model(containers: Containers, deployed: dict[str, Any], folder: str) -> dict[str, Any]:
    """Check the model in a temporary container, with the image, user and GPU of the `deployed` container."""
    done = run_beside(containers, deployed, [CHECK], [Mount("/model", folder, type="bind", read_only=True)], LIMIT)
    with suppress(ValueError, KeyError, TypeError):
        if done.status == 0:
            return {"difference": float(done.answer["difference"]), "runtime": str(done.answer["runtime"])}
    problem = f"the model failed its check there, with status {done.status}{last_lines(done.log, 3)}"
    raise MeadowError(problem, "Its current model is unchanged. Try another --format, or fleet deploy.", "check_failed")


def run_beside(
    containers: Containers, deployed: dict[str, Any], command: Sequence[str], mounts: list[Mount], limit: float
) -> Finished:
    """Run a shell script, followed by its $0 and arguments, in a temporary container that has no network."""
    engine, name, given = containers.host.docker, containers.names.helper, deployed["HostConfig"]
    config = engine.create_host_config(
        mounts=mounts,
        tmpfs={"/tmp": "exec,mode=1777"},
        read_only=True,
        network_mode="none",
        cap_drop=["ALL"],
        group_add=given["GroupAdd"],
        security_opt=given["SecurityOpt"],
        runtime=given["Runtime"],
    )
    environment = [*deployed["Config"]["Env"], "TF_CPP_MIN_LOG_LEVEL=2", "TF_FORCE_GPU_ALLOW_GROWTH=true"]
    options = {"user": deployed["Config"]["User"], "environment": environment, "use_config_proxy": False}
    containers.remove(name)
    try:
        engine.create_container(
            deployed["Image"], list(command), name=name, entrypoint=["sh", "-c"], host_config=config, **options
        )
        engine.start(name)
        status = engine.wait(name, timeout=limit)["StatusCode"]
        output, log = engine.logs(name, stderr=False), containers.log(name)
    finally:
        containers.remove(name)
    with suppress(ValueError, IndexError, TypeError):
        return Finished(status, dict(json.loads(output.splitlines()[-1])), log)
    return Finished(status, {}, log)

"""Runs a staged model on its sample, on the device, in the runtime that its image has."""

import json
from contextlib import suppress
from typing import Any

from docker.types import Mount

from fleet.deploy.containers import Containers
from fleet.errors import last_lines
from meadow.errors import MeadowError

CHECK = 'exec "${MEADOW_TRAINER_PYTHON:-/opt/meadow/bin/python}" /opt/meadow/app/meadow/export/check.py /model'
LIMIT = 900


def try_model(containers: Containers, deployed: dict[str, Any], folder: str) -> dict[str, Any]:
    """Check the model in a temporary container, with the image, user and GPU of the `deployed` container."""
    engine, name, given = containers.host.docker, containers.names.helper, deployed["HostConfig"]
    config = engine.create_host_config(
        mounts=[Mount("/model", folder, type="bind", read_only=True)],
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
            deployed["Image"], [CHECK], name=name, entrypoint=["sh", "-c"], host_config=config, **options
        )
        engine.start(name)
        status = engine.wait(name, timeout=LIMIT)["StatusCode"]
        output, log = engine.logs(name, stderr=False), containers.log(name)
    finally:
        containers.remove(name)
    with suppress(ValueError, IndexError, KeyError, TypeError):
        if status == 0:
            found = json.loads(output.splitlines()[-1])
            return {"difference": float(found["difference"]), "runtime": str(found["runtime"])}
    problem = f"the model failed its check there, with status {status}{last_lines(log, 3)}"
    raise MeadowError(problem, "Its current model is unchanged. Try another --format, or fleet deploy.", "check_failed")

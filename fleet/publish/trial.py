"""Runs a staged model on its sample, on the device, in the runtime that its image has."""

from collections.abc import Sequence
from typing import Any

from docker.types import Mount

from fleet.deploy.containers import Containers
from meadow.delivery.checks import CHECK_LIMIT, Finished, finished, read_check

PYTHON = 'exec "${MEADOW_TRAINER_PYTHON:-/opt/meadow/bin/python}"'
CHECK = f"{PYTHON} /opt/meadow/app/meadow/export/check.py /model"
# On a Jetson, ONNX Runtime is in the node's Python and not in the vendor's.
CHECK_ONNX = "exec /opt/meadow/bin/python -I /opt/meadow/app/meadow/export/check.py /model"
LIMIT = CHECK_LIMIT


def try_model(
    containers: Containers, deployed: dict[str, Any], folder: str, model_format: str | None = None
) -> dict[str, Any]:
    """Check the model in a temporary container, with the image, user and GPU of the `deployed` container."""
    mounts = [Mount("/model", folder, type="bind", read_only=True)]
    check = CHECK_ONNX if model_format == "onnx" else CHECK
    return read_check(run_beside(containers, deployed, [check], mounts, LIMIT), model_format)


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
    return finished(status, output, log)

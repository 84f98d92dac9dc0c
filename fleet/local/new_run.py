"""Makes the folder of a new one-machine run."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from fleet.config.load import Config, load_config
from fleet.config.run_request import DEFAULT_DEVICES, RUNS, Request, check_job, file_values, require_extra, server_data
from fleet.local.light_devices import with_light_devices
from fleet.local.pins import with_pins
from fleet.local.run_files import read_run_files
from meadow.data.sides import Sides
from meadow.errors import InputError, MeadowError
from meadow.runs.folder import RunFolder
from meadow.runs.record import new_run_id

POOLED = {"strategy": "fedavg", "min_devices": 1, "min_evaluate_devices": 1, "min_start_devices": 1}
POOLED |= {"secure_aggregation": False}  # all the data is in one place, so there is nothing to hide


@contextmanager
def new_run(request: Request) -> Iterator[RunFolder]:
    """Create a run's folder, and yield it locked. An input error before any training removes the folder again."""
    config = load_config(request.config, request.assignments)
    require_extra(request.extra, config.fleet.framework)
    if request.centralized:
        config = _pooled(config)
    devices = _devices(request, config)
    check_job(config, devices, request.on_cluster)
    launch = with_light_devices({"devices": devices, "config_file": file_values(request)}, config, request)
    files = read_run_files(config, request.start_from)
    run_id = new_run_id()
    run = RunFolder(request.out or RUNS / run_id)
    if run.path.is_file():
        raise InputError(f"{run.path} is a file", "Give --out a new folder.")
    existed = run.path.exists()
    run.path.mkdir(parents=True, exist_ok=True)
    with run.locked():
        if run.record.exists():
            raise InputError(f"{run.path} already holds a run", "Add --resume to carry it on, or choose another --out.")
        if any(entry.name != ".DS_Store" for entry in run.path.iterdir()):
            raise InputError(f"{run.path} is not empty", "Give --out a new or empty folder.")
        files.write_to(run)
        Sides(run.sides).adopt(Sides(files.sides))
        run.create(
            run_id,
            config.fleet.training,
            launched=request.made_at,
            server_data=server_data(config),
            started_from=files.started_from,
            centralized=request.centralized,
            local=with_pins(launch, config),
        )
        try:
            yield run
        except MeadowError as error:
            if error.code == "input" and not any(run.checkpoints.iterdir()):
                shutil.rmtree(run.path)
                if existed:
                    run.path.mkdir()
            if key := re.match(r"training\.\w+(?=:)", error.message):  # a name that only the framework could check
                raise config.mistake(key[0], error.message, error.hint) from None
            raise


def _pooled(config: Config) -> Config:
    """Return the config for centralized training. A natural partition stays: it names a column that is no input."""
    settings = config.fleet.training
    changes = POOLED | ({} if settings.partition.scheme == "natural" else {"partition": "iid"})
    return replace(config, fleet=config.fleet.model_copy(update={"training": settings.overridden(changes)}))


def _devices(request: Request, config: Config) -> int | None:
    """Return the number of devices, or None for one device for each user in the data."""
    if request.centralized:
        return 1
    one_for_each_user = request.simulated and config.fleet.training.partition.scheme == "natural"
    return request.devices or (None if one_for_each_user else DEFAULT_DEVICES)

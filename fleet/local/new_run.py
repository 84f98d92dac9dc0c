"""Makes the folder of a new one-machine run."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from fleet.config.load import load_config
from fleet.local.job import DEFAULT_DEVICES, RUNS, Request, check_job, file_values, server_data, user_code
from fleet.local.start_weights import read_start_weights
from meadow.errors import InputError, MeadowError
from meadow.server.run_folder import RunFolder, new_run_id


@contextmanager
def new_run(request: Request) -> Iterator[RunFolder]:
    """Holds the run's lock. A run that a mistake ends before any training leaves no folder to get in the way."""
    config, devices = load_config(request.config, request.assignments), request.devices or DEFAULT_DEVICES
    check_job(config, devices)
    code = user_code(config)
    start = read_start_weights(request.start_from) if request.start_from else None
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
        run.inputs.mkdir()
        if code:
            code.write_to(run.code)
        if start:
            (run.inputs / start.file_name).write_bytes(start.content)
        run.create(
            run_id,
            config.fleet.training,
            launched=request.made_at,
            server_data=server_data(config),
            started_from=start and str(start.source),
            local={"devices": devices, "config_file": file_values(request)},
        )
        try:
            yield run
        except MeadowError as error:
            if error.code == "input" and not any(run.checkpoints.iterdir()):
                shutil.rmtree(run.path)
                if existed:
                    run.path.mkdir()
            if key := re.match(r"training\.\w+(?=:)", error.message):  # a name that only Keras could check
                raise config.mistake(key[0], error.message, error.hint) from None
            raise

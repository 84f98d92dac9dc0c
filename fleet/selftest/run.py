"""`fleet selftest`: the server trains the sample for a few steps, and each device must reach the same weights."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from fleet.config.load import SAMPLE
from fleet.config.run_request import data_path
from fleet.config.sections import SERVER, Fleet
from fleet.deploy.gate import dial_server
from fleet.deploy.guard import changing
from fleet.errors import Offline
from fleet.exec_rpc import Program, as_server_failure, run_in_training, running_desk
from fleet.facts.survey import Survey, survey
from fleet.hosts.host import Host
from fleet.hosts.names import STATE
from fleet.hosts.outcome import Outcome, outcomes
from fleet.hosts.pool import HostPool
from fleet.hosts.watcher import Watcher
from fleet.selftest.signed_files import NO_EXPORT, only_data
from fleet.selftest.verdict import framework_text, judge
from meadow.errors import MeadowError
from meadow.frameworks import as_argument
from meadow.process.trainer import FIRST_STEP_LIMIT, START_LIMIT
from meadow.selftest.job import EXAMPLES, Job

JOB = Job(Path(STATE, "selftest"))  # the path inside every container

Files = dict[str, bytes | None]  # by path within the job's folder. None is a folder


def run_selftest(pool: HostPool, names: Sequence[str], watcher: Watcher) -> dict[str, Outcome]:
    with changing(pool, "selftest"):  # so that no run starts meanwhile
        desk = running_desk(pool)
        with as_server_failure(), pool[SERVER].reporting():
            if run := run_in_training(pool):
                hint = "A second trainer could take the memory that it needs. Wait for it, or fleet stop."
                raise MeadowError(f"the run {run['id']} is training", hint, "server_busy")
            watcher.say(SERVER, "training the sample for a few steps")
            server, files = _make_reference(pool[SERVER], desk.container, pool.fleet)
            signed = pool.fleet.signed_jobs  # a device then takes no light model
            light = {name for name in names if pool.fleet.devices[name].role == "light" and not signed}
            for_light = _make_reference(pool[SERVER], desk.container, pool.fleet, light=True)[1] if light else {}
            online = desk.ask("status")["online"]

        def test(host: Host) -> Outcome:
            own = for_light if host.name in light else files
            return _test_device(host, pool.fleet, own, host.name in online, watcher)

        devices = pool.each(names, test)
    return outcomes({SERVER: server, **devices})


def sample_data() -> bytes:
    """Return the first few examples of the sample as an NPZ file."""
    with np.load(data_path(SAMPLE)) as sample:
        arrays = {name: sample[name][:EXAMPLES] for name in ("x_train", "y_train", "x_test", "y_test")}
    np.savez_compressed(content := io.BytesIO(), **arrays)
    return content.getvalue()


def _make_reference(server: Host, container: str, fleet: Fleet, light: bool = False) -> tuple[Outcome, Files]:
    arguments = as_argument(fleet.framework) | ({"light": True} if light else {})
    with _job_folder(server, container, {JOB.data.name: sample_data()}) as program:
        reference = program.ask("reference", folder=str(JOB.folder), **arguments)
        figures = _machine_facts(survey(server, fleet)) | reference
        files: Files = {JOB.export.name: None}
        model = (JOB.description, JOB.front) if light else (JOB.frozen,)
        for file in (JOB.data, JOB.stored_definition, *model, JOB.initial, JOB.expected):
            files |= server.docker.read_files(container, str(file))
        if fleet.signed_jobs:
            files = only_data(Job(JOB.folder, fleet.framework), files)
        else:
            exported = server.docker.read_files(container, str(JOB.export))
            files |= {f"{JOB.export.name}/{name}": content for name, content in exported.items()}
    return Outcome("ok", f"made the reference with {framework_text(figures)}", figures), files


def _test_device(host: Host, fleet: Fleet, files: Files, is_online: bool, watcher: Watcher) -> Outcome:
    found = survey(host, fleet)
    figures, gpu = _machine_facts(found), fleet.training_of(host.name).gpu_options
    try:
        if found.current is None or not found.running:
            state = "not running" if found.current else "not deployed"
            raise MeadowError(f"it is {state}", "Run fleet deploy.", "container" if found.current else "not_deployed")
        if found.current.takes_signed_jobs and not fleet.signed_jobs:
            problem = "it takes only signed jobs, and without signed_jobs the test would give it the server's graph"
            raise MeadowError(problem, "Use the fleet's own config, with signed_jobs: true.", "pins")
        container = found.current.name
        dial_server(host, container, fleet)
        watcher.say(host.name, "testing")
        arguments: dict[str, Any] = {
            "folder": str(JOB.folder),
            "gpu": gpu if fleet.devices[host.name].has_framework else None,
            **as_argument(fleet.framework),
        }
        arguments |= {"has_export": False} if fleet.signed_jobs else {}
        arguments |= {"light": True} if JOB.front.name in files else {}
        with _job_folder(host, container, files) as program:
            for more in program.listen("device", **arguments):
                figures |= more
        has_runtime = host.docker.inspect_container(container)["HostConfig"]["Runtime"] == "nvidia"
    except Offline:
        raise
    except MeadowError as error:
        return Outcome("failed", error.message, figures, error=error)
    outcome = judge(figures, is_online, expects_gpu=has_runtime and gpu["gpu"] != "off")
    outcome.lines += [NO_EXPORT] * fleet.signed_jobs
    return outcome


def _machine_facts(found: Survey) -> dict[str, Any]:
    docker = ".".join(map(str, found.engine.version)) if found.engine else None
    return {"board": found.machine.description, "docker": docker}


@contextmanager
def _job_folder(host: Host, container: str, files: Files) -> Iterator[Program]:
    """Put the files in the container, yield the program that works on them, and delete them afterwards."""

    def delete() -> None:
        list(host.docker.execute(container, ["rm", "-rf", str(JOB.folder)], START_LIMIT))

    delete()  # what an interrupted test has left
    placed = {JOB.folder.name: None} | {f"{JOB.folder.name}/{name}": content for name, content in files.items()}
    host.docker.write_files(container, STATE, placed)
    try:
        yield Program(host, container, "meadow.selftest", START_LIMIT + FIRST_STEP_LIMIT)
    finally:
        with suppress(MeadowError), host.reporting():
            delete()

"""`fleet doctor`: finds problems in each host's facts, and then tests its running container."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from fleet.config.sections import SERVER, Fleet
from fleet.deploy.findings import (
    certificate_findings,
    data_findings,
    engine_findings,
    gpu_findings,
    health_findings,
    library_findings,
)
from fleet.deploy.gate import dial_server, train_convolution
from fleet.deploy.models_mount import models_findings, mount_findings
from fleet.deploy.pin_findings import pin_findings
from fleet.deploy.plan import recipe_of
from fleet.deploy.requirements import check_host
from fleet.deploy.spec import container_user
from fleet.deploy.webhook import missing_webhook
from fleet.errors import Offline
from fleet.exec_rpc import run_in_training
from fleet.facts.finding import Finding
from fleet.facts.image_store import image_folder
from fleet.facts.pin_state import read_pin_states
from fleet.facts.survey import Survey, survey
from fleet.facts.webhook_state import last_webhook_failure
from fleet.hosts.disk import free_space
from fleet.hosts.host import Host
from fleet.hosts.outcome import Outcome, outcomes
from fleet.hosts.pool import HostPool
from fleet.images.recipe import Recipe
from fleet.images.supply import build_findings
from meadow.errors import InputError, MeadowError
from meadow.frameworks import FRAMEWORKS


@dataclass(frozen=True)
class Examined:
    board: str
    findings: list[Finding]
    needs: Recipe | None  # the image of a host that is not deployed yet
    is_pinned: bool = False  # it has pins, or should have


def examine(crew: HostPool, names: Sequence[str]) -> dict[str, Outcome]:
    try:
        may_be_training = run_in_training(crew) is not None
    except MeadowError:
        may_be_training = True
    results = crew.each(names, lambda host: _examine(host, crew.fleet, may_be_training))
    examined = {name: result for name, result in results.items() if isinstance(result, Examined)}
    to_build = {name: result.needs for name, result in examined.items() if result.needs}
    obstacles = build_findings(crew, to_build)
    for name in to_build:
        examined[name].findings.extend(obstacles)
    if any(each.is_pinned for each in examined.values()):
        offline = {name: each for name, each in results.items() if isinstance(each, MeadowError)}
        states = read_pin_states(crew, crew.fleet.devices.keys() - offline.keys())
        for name, findings in pin_findings(crew.fleet, states, list(examined)).items():
            examined[name].findings.extend(findings)
    return outcomes({name: _outcome(each) if isinstance(each, Examined) else each for name, each in results.items()})


def _examine(host: Host, fleet: Fleet, is_training: bool) -> Examined:
    found, is_server = survey(host, fleet), host.name == SERVER
    machine, findings, needs = found.machine, [], None
    try:
        recipe = recipe_of(fleet, host.name, found)
        findings += [] if is_server else _gpu_findings(fleet, host.name, found, recipe)
        check_host(fleet, host.name, found, recipe)
        needs = None if found.current else recipe
    except MeadowError as error:
        findings.append(Finding.of(error, "unsupported" if isinstance(error, InputError) else None))
    has_framework = is_server or fleet.devices[host.name].has_framework
    findings += health_findings(machine, free_space(host, image_folder(host, found.engine)), has_framework)
    if not is_server or fleet.server.data:
        reported = {finding.message for finding in findings}
        findings += [finding for finding in data_findings(machine, host.name) if finding.message not in reported]
    uid, _ = container_user(found)
    findings += models_findings(found, uid) + mount_findings(found, uid)
    if found.engine or not (found.is_rootless or machine.docker_is_snap):  # deploy fixes neither
        findings += engine_findings(machine, found.engine)
    findings += certificate_findings(found.certificate_left)
    findings += _container_findings(host, fleet, found, is_training) if found.engine else []
    is_pinned = not is_server and (fleet.is_pinned(host.name) or bool(found.current and found.current.is_pinned))
    return Examined(machine.description, findings, needs, is_pinned)


def _outcome(examined: Examined) -> Outcome:
    findings = examined.findings
    levels = {finding.level for finding in findings}
    return Outcome(
        "failed" if "error" in levels else "warning" if levels else "ok",
        f"{examined.board}{'' if findings else ': all is well'}",
        {"board": examined.board, "findings": [finding.to_json() for finding in findings]},
        [line for each in findings for line in (f"{each.level}: {each.message}", f"  {each.hint}")],
    )


def _gpu_findings(fleet: Fleet, name: str, found: Survey, recipe: Recipe) -> list[Finding]:
    unused = gpu_findings(found.machine, fleet.devices[name], recipe)
    return unused + library_findings(found.machine, recipe, fleet.training_of(name).gpu)


def _container_findings(host: Host, fleet: Fleet, found: Survey, is_training: bool) -> list[Finding]:
    if found.current is None:
        return [Finding("warning", "not_deployed", "it is not deployed", "Run fleet deploy.")]
    if not found.running:
        hint = f"fleet logs --only {host.name} says why, and fleet deploy starts it."
        return [Finding("error", "container", f"its container is not running: {found.current.status}", hint)]
    if host.name == SERVER:
        return _webhook_findings(host, fleet, found, found.current.name)
    name = found.current.name
    findings: list[Finding] = []
    with _noting_failure(findings):
        dial_server(host, name, fleet)
    if not is_training:  # a second trainer could take the memory that the run needs
        with _noting_failure(findings, "trainer"):
            on_cpu = "GPU" not in train_convolution(host, name, fleet)["computed_on"]
            has_runtime = host.docker.inspect_container(name)["HostConfig"]["Runtime"] == "nvidia"
            if on_cpu and has_runtime and fleet.training_of(host.name).gpu != "off":
                hint = f"Check its NVIDIA driver, and that its image suits it: fleet logs {host.name}."
                problem = f"{FRAMEWORKS[fleet.framework].title} sees no GPU in its container"
                findings.append(Finding("warning", "gpu_unused", problem, hint))
    return findings


def _webhook_findings(server: Host, fleet: Fleet, found: Survey, container: str) -> list[Finding]:
    if found.webhook is None:
        return [missing_webhook(fleet.server.webhook_env)] if fleet.server.webhook_env else []
    if failure := last_webhook_failure(server, container):
        hint = "Check the address, and that the server can reach it. This warning ends once a message arrives."
        return [Finding("warning", "webhook_failed", f"its webhook did not take the last message: {failure}", hint)]
    return []


@contextmanager
def _noting_failure(findings: list[Finding], code: str | None = None) -> Iterator[None]:
    try:
        yield
    except Offline:
        raise
    except MeadowError as error:
        findings.append(Finding.of(error, code))

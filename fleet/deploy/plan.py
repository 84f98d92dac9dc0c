"""What deploy would do: a pure function of the config and the facts."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from fleet.config.sections import SERVER, Fleet
from fleet.deploy.findings import data_findings, gpu_findings, library_findings, rootless_findings
from fleet.deploy.models_mount import models_findings, needs_preparing
from fleet.deploy.requirements import check_host
from fleet.deploy.spec import Spec, device_spec, server_spec, with_pins
from fleet.deploy.webhook import webhook_findings
from fleet.facts.finding import Finding
from fleet.facts.survey import Survey
from fleet.hosts.names import Names
from fleet.images.recipe import Recipe, check_processor, choose_recipe, recipe_for
from meadow.errors import InputError, MeadowError
from meadow.keys import RENEW_WITHIN


class Step(StrEnum):
    INSTALL_DOCKER = "install_docker"
    START_DOCKER = "start_docker"
    JOIN_GROUP = "join_docker_group"
    INSTALL_RUNTIME = "install_nvidia_runtime"
    REGISTER_RUNTIME = "register_nvidia_runtime"
    INSTALL_CUDA = "install_cuda"
    CLEAR = "remove_strays"
    SEND = "send_image"
    PREPARE_MODELS = "prepare_models_folder"
    CREATE = "create_container"
    REPLACE = "replace_container"
    START = "start_container"
    RENEW = "renew_certificate"
    REVOKE = "revoke_keys"
    SET_WEBHOOK = "set_webhook"
    REMOVE_WEBHOOK = "remove_webhook"


SET_UP = (
    *(Step.INSTALL_DOCKER, Step.START_DOCKER, Step.JOIN_GROUP),
    *(Step.INSTALL_RUNTIME, Step.REGISTER_RUNTIME, Step.INSTALL_CUDA),
)


@dataclass(frozen=True)
class Plan:
    found: Survey
    recipe: Recipe
    spec: Spec
    steps: list[Step]
    strays: list[str] = field(default_factory=list)  # devices whose containers do not belong on this host
    revoked: list[str] = field(default_factory=list)
    warnings: list[Finding] = field(default_factory=list)

    def wording(self, step: Step) -> str:
        return {
            Step.INSTALL_DOCKER: "install Docker",
            Step.START_DOCKER: "start Docker, now and at every boot",
            Step.JOIN_GROUP: "add the user to the docker group",
            Step.INSTALL_RUNTIME: "install NVIDIA's container toolkit",
            Step.REGISTER_RUNTIME: "register the NVIDIA runtime",
            Step.INSTALL_CUDA: "install CUDA and cuDNN, which JetPack 4's containers take from the host",
            Step.CLEAR: f"remove the containers and keys of {', '.join(self.strays)}, which do not belong here",
            Step.SEND: f"send {self.spec.image}",
            Step.PREPARE_MODELS: f"let its node write models in {self.spec.models}",
            Step.CREATE: "create its container",
            Step.REPLACE: "replace its container",
            Step.START: "start its container again, with current keys",
            Step.RENEW: "start its container again, with a new certificate",
            Step.REVOKE: f"revoke {', '.join(self.revoked)}, which the config no longer lists",
            Step.SET_WEBHOOK: f"{'replace' if self.found.webhook else 'store'} its webhook's address",
            Step.REMOVE_WEBHOOK: "remove its webhook, since the config has no server.webhook_env",
        }[step]


def make_plans(
    fleet: Fleet, surveys: Mapping[str, Survey | MeadowError], webhook: str | None = None
) -> dict[str, Plan | MeadowError]:
    """Return each host's plan, or the error that keeps the host from being deployed.

    `webhook` is the digest of the address that the operator has given.
    """
    seen = {name: found for name, found in surveys.items() if isinstance(found, Survey)}
    plans: dict[str, Plan | MeadowError] = {}
    for name, found in surveys.items():
        try:
            plans[name] = found if isinstance(found, MeadowError) else _plan(fleet, name, seen, webhook)
        except MeadowError as unsupported:
            plans[name] = unsupported
    return plans


def recipe_of(fleet: Fleet, name: str, found: Survey) -> Recipe:
    if name != SERVER:
        return choose_recipe(found.machine, fleet.devices[name], fleet.build, fleet.framework)
    if fleet.server.ssh is not None:
        check_processor(found.machine, fleet.framework)
    return recipe_for("server", (found.engine or found.machine).architecture, fleet.build, framework=fleet.framework)


def _plan(fleet: Fleet, name: str, surveys: Mapping[str, Survey], webhook: str | None) -> Plan:
    found, is_server = surveys[name], name == SERVER
    if is_server and fleet.server.ssh is None and found.engine is None:
        hint = "Install and start Docker here, or name another machine in server.ssh."
        raise InputError("the server is this machine, where Docker does not answer", hint)
    recipe = recipe_of(fleet, name, found)
    check_host(fleet, name, found, recipe)
    if is_server:
        spec = server_spec(fleet, recipe, found)
    else:
        device = fleet.devices[name]
        spec = with_pins(device_spec(fleet, recipe, found, device.role, device.feature_cache_mb), fleet, name)
    steps = [] if is_server and fleet.server.ssh is None else _set_up_steps(found, recipe)
    lacks_cuda = [] if is_server else library_findings(found.machine, recipe, fleet.training_of(name).gpu)
    if any(finding.level == "error" for finding in lacks_cuda):
        steps.append(Step.INSTALL_CUDA)
    if strays := _strays(fleet, name, surveys):
        steps.append(Step.CLEAR)
    if needs_preparing(found, spec.uid):
        steps.append(Step.PREPARE_MODELS)
    if found.current is None or found.current.spec != spec.digest:
        if found.engine is None or spec.image not in found.engine.images:
            steps.append(Step.SEND)
        steps.append(Step.REPLACE if found.current else Step.CREATE)
    elif not _is_settled(Names(fleet.slug, name), found, surveys.get(SERVER)):
        steps.append(Step.START)
    elif found.certificate_left is not None and found.certificate_left < RENEW_WITHIN:
        steps.append(Step.RENEW)
    if revoked := sorted(set(found.keys) - set(fleet.devices)):
        steps.append(Step.REVOKE)
    warnings = data_findings(found.machine, name) if not is_server or fleet.server.data else []
    if is_server:
        steps += _webhook_steps(fleet, found, webhook)
        warnings += webhook_findings(fleet, found, webhook)
    else:
        warnings += gpu_findings(found.machine, fleet.devices[name], recipe) + models_findings(found, spec.uid)
    warnings += rootless_findings(found.machine, found.engine) + ([] if Step.INSTALL_CUDA in steps else lacks_cuda)
    return Plan(found, recipe, spec, steps, strays, revoked, warnings)


def _webhook_steps(fleet: Fleet, found: Survey, given: str | None) -> list[Step]:
    """Only the config can remove a webhook: an operator who lacks the variable leaves it as it is."""
    if fleet.server.webhook_env is None:
        return [Step.REMOVE_WEBHOOK] if found.webhook else []
    return [Step.SET_WEBHOOK] if given not in (None, found.webhook) else []


def _set_up_steps(found: Survey, recipe: Recipe) -> list[Step]:
    if found.is_rootless:  # every step below would set up the root daemon, which this user has chosen not to run
        return []
    machine, engine, steps = found.machine, found.engine, []
    if "docker" not in machine.programs or (machine.docker_half_installed and engine is None):
        steps.append(Step.INSTALL_DOCKER)
    if not (engine or machine.socket_denied) or not machine.docker_at_boot:
        steps.append(Step.START_DOCKER)
    if engine is None and machine.uid != 0:
        steps.append(Step.JOIN_GROUP)
    if recipe.uses_gpu and not (engine and "nvidia" in engine.runtimes):
        if "nvidia-container-runtime" not in machine.programs:
            steps.append(Step.INSTALL_RUNTIME)
        steps.append(Step.REGISTER_RUNTIME)
    if {Step.INSTALL_DOCKER, Step.INSTALL_RUNTIME} & set(steps) and "apt-get" not in machine.programs:
        missing = "Docker" if Step.INSTALL_DOCKER in steps else "NVIDIA's container toolkit"
        raise InputError(f"it lacks {missing}, and has no apt-get", "Install it with that system's own tools.")
    return steps


def _strays(fleet: Fleet, name: str, surveys: Mapping[str, Survey]) -> list[str]:
    """Return the devices whose containers do not belong here: renamed, removed, or copied with an SD card."""
    here = surveys[name]
    present = {container.device for container in here.engine.containers.values()} if here.engine else set()
    elsewhere = {other for other, found in surveys.items() if found.machine.identity != here.machine.identity}
    return sorted(other for other in present - {SERVER} if other not in fleet.devices or other in elsewhere)


def _is_settled(names: Names, found: Survey, server: Survey | None) -> bool:
    """Whether only the current container runs, with the present models folder and with keys that match the server's."""
    containers = found.engine.containers if found.engine else {}
    previous = containers.get(names.previous)
    if not found.running or names.candidate in containers or (previous and previous.state == "running"):
        return False
    if found.models and found.models.is_stale:
        return False
    if names.host == SERVER or server is None:
        return True
    return found.ca == server.ca and names.host in found.keys and found.keys[names.host] == server.keys.get(names.host)

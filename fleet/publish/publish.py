"""`fleet publish`: each device gets the first format that passes its check there."""

from collections.abc import Sequence
from typing import Any

from fleet.deploy.containers import Containers
from fleet.errors import Offline
from fleet.facts.survey import fleet_containers
from fleet.hosts.host import Host
from fleet.hosts.outcome import Outcome, outcomes
from fleet.hosts.pool import HostPool
from fleet.hosts.throttle import Throttle
from fleet.publish.model_store import ModelStore, Version
from fleet.publish.packages import Package, Packages
from fleet.publish.personal import stage_personal
from fleet.publish.trial import try_model
from fleet.remote.serving import serving_of
from meadow.delivery.choice import ModelChoice
from meadow.delivery.device_runtimes import framework_of_image, lacks_runtime
from meadow.delivery.fallback import FORMATS, FORMATS_OF, Fallback, formats_for
from meadow.delivery.model_folder import IDENTITY, OWN
from meadow.errors import InputError, MeadowError
from meadow.frameworks import FRAMEWORKS, PYTORCH

__all__ = ["FORMATS", "IDENTITY", "check_format", "formats_for", "go_back", "publish"]


def check_format(framework: str, form: str | None, quantize: str | None) -> None:
    """Raise InputError unless the devices can check a model of the framework in that form."""
    if form not in (None, *FORMATS_OF[framework]) or (quantize and form == "savedmodel"):
        hint = "Use litert, or savedmodel without --quantize. fleet export writes the other formats."
        hint = "A PyTorch run is published as onnx: leave out --format." if framework == PYTORCH else hint
        raise InputError(f"--format {form}: the devices cannot check that", hint)


def publish(
    crew: HostPool, names: Sequence[str], parcels: Packages, form: str | None, shared: bool = False
) -> dict[str, Outcome]:
    """With `shared`, no device gets its personal model or its own threshold."""
    throttle = Throttle(crew.fleet.deploy.bandwidth)

    def put(host: Host) -> Outcome:
        containers = Containers(host, crew.fleet.slug)
        if (container := fleet_containers(host, crew.fleet).get(containers.names.current)) is None:
            raise MeadowError("it is not deployed", "Run fleet deploy.", "not_deployed")
        if container.takes_signed_jobs and not parcels.is_signed:
            problem = "it takes only signed jobs, and without signed_jobs this model is not checked"
            raise MeadowError(problem, "Use the fleet's own config, with signed_jobs: true.", "pins")
        deployed, store = host.docker.inspect_container(containers.names.current), ModelStore(host, crew.fleet)
        if framework_of_image(deployed["Config"]["Env"]) != parcels.framework:
            raise lacks_runtime(parcels.framework)
        has_gpu = deployed["HostConfig"]["Runtime"] == "nvidia"
        suited = formats_for(crew.fleet.devices[host.name].role, has_gpu, parcels.framework)
        choice = ModelChoice() if shared else parcels.choice_for(host.name)
        notes = [choice.note] if choice.note else []
        fallback = Fallback([form] if form else suited)

        def stage(package: Package, current: Version | None) -> str | None:
            """Return the staging folder, or None if `current` is that model already."""
            if choice.is_personal:
                digest = current.personal_digest(package.facts) if current else ""
                return stage_personal(containers, deployed, store, package, digest)
            return None if current and current.is_export(package.facts) else store.stage(package.archive, throttle)

        while True:
            try:
                package = parcels.get(fallback.format, host.name if choice.has_own_threshold else None)
                staged = stage(package, (contents := store.read()).current)
                if staged is None and store.keep(contents):
                    return _outcome(store, "unchanged", notes=notes)
                staged = staged or stage(package, None)  # the node has just switched to another model
                assert staged
                checked = try_model(containers, deployed, staged, fallback.format)
            except Offline:
                raise
            except MeadowError as error:
                store.discard_staged()
                fallback.failed(error)  # raises after the last format
                continue
            store.adopt_staged()
            notes += fallback.notes() + _runtime_notes(contents.current, fallback.format)
            return _outcome(store, "changed", checked, notes)

    return outcomes(crew.each(names, put))


def go_back(crew: HostPool, names: Sequence[str]) -> dict[str, Outcome]:
    def restore(host: Host) -> Outcome:
        left = (store := ModelStore(host, crew.fleet)).current()
        store.go_back()
        now = store.current()
        outcome = _outcome(store, "changed", notes=_runtime_notes(left, now.facts.get("model_format") if now else None))
        outcome.details["left"] = serving_of(left.facts if left else {}).model_dump(include={"run", "round"})
        return outcome

    return outcomes(crew.each(names, restore))


def _framework_of(model_format: str | None) -> str | None:
    return next((name for name, formats in FORMATS_OF.items() if model_format in formats), None)


def _runtime_notes(left: Version | None, model_format: str | None) -> list[str]:
    """Say so if the device has changed to a model of the other framework, which its programs may not be able to run."""
    before, now = _framework_of(left.facts.get("model_format") if left else None), _framework_of(model_format)
    if before is None or now is None or before == now:
        return []
    return [
        f"Its last model was for {FRAMEWORKS[before].title}. Your programs there now need {FRAMEWORKS[now].runtime}."
    ]


def _outcome(
    store: ModelStore, status: str, checked: dict[str, Any] | None = None, notes: Sequence[str] = ()
) -> Outcome:
    if (current := store.current()) is None:
        raise MeadowError(f"{store.folder}/current has lost its meadow.json", "Publish a run again.", "host")
    facts = {key: current.facts.get(key) for key in IDENTITY + OWN} | {"personal": "personal" in current.facts}
    text = f"{store.folder}/current is {'still ' * (status == 'unchanged')}version {current.number}: "
    text += "its personal model from " * bool(facts["personal"])
    text += f"round {facts['round']} of {facts['run']}, as {facts['model_format']}"
    if facts["threshold"] is not None:
        text += f", with {'its own' if facts['device'] else 'the'} threshold {facts['threshold']:.4g}"
    trained_in = "PyTorch" if _framework_of(current.facts.get("model_format")) == PYTORCH else "Keras"
    text += f", within {checked['difference']:.1g} of {trained_in} there" if checked else ""
    details = {"folder": store.folder, "version": current.number, **facts, **(checked or {}), "notes": list(notes)}
    return Outcome(status, text, details, list(notes))

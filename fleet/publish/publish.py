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
from fleet.publish.choice import ModelChoice
from fleet.publish.model_store import ModelStore
from fleet.publish.packages import Package, Packages
from fleet.publish.personal import stage_personal
from fleet.publish.trial import try_model
from meadow.errors import MeadowError
from meadow.export.personal_weights import CODE as NO_PERSONAL_MODEL

FORMATS = ("litert", "savedmodel")  # the formats that a device's image can run, and so check
IDENTITY = ("run", "round", "model_format", "quantize")
OWN = ("device", "threshold", "personal")  # in meadow.json only where they apply


def formats_for(role: str, has_gpu: bool) -> tuple[str, ...]:
    """Return the formats to try, best first. LiteRT is lighter, but does not use NVIDIA's GPUs."""
    return FORMATS[:1] if role == "evaluate" else FORMATS[::-1] if has_gpu else FORMATS


def publish(
    crew: HostPool, names: Sequence[str], parcels: Packages, form: str | None, shared: bool = False
) -> dict[str, Outcome]:
    """With `shared`, no device gets its personal model or its own threshold."""
    throttle = Throttle(crew.fleet.deploy.bandwidth)

    def put(host: Host) -> Outcome:
        containers = Containers(host, crew.fleet.slug)
        if containers.names.current not in fleet_containers(host, crew.fleet):
            raise MeadowError("it is not deployed", "Run fleet deploy.", "not_deployed")
        deployed, store = host.docker.inspect_container(containers.names.current), ModelStore(host, crew.fleet)
        suited = formats_for(crew.fleet.devices[host.name].role, deployed["HostConfig"]["Runtime"] == "nvidia")
        choice = ModelChoice() if shared else parcels.choice_for(host.name)
        notes = [choice.note] if choice.note else []
        failures: list[MeadowError] = []
        for each in [form] if form else suited:
            try:
                package = parcels.get(each, host.name if choice.has_own_threshold else None)
                if choice.is_personal:
                    staged = stage_personal(containers, deployed, store, package, _personal_digest(store, package))
                else:
                    staged = None if _is_current(store, package) else store.stage(package.archive, throttle)
                if staged is None:
                    return _outcome(store, "unchanged", notes=notes)
                checked = try_model(containers, deployed, staged)
            except Offline:
                raise
            except MeadowError as error:
                store.discard_staged()
                if error.code == NO_PERSONAL_MODEL:  # in any format
                    raise
                failures.append(error)
                continue
            store.adopt_staged()
            notes += [f"{suited[0]} was passed over: {failure.message}" for failure in failures]
            return _outcome(store, "changed", checked, notes)
        raise MeadowError(
            "\n  ".join(dict.fromkeys(each.message for each in failures)), failures[0].hint, failures[0].code
        )

    return outcomes(crew.each(names, put))


def go_back(crew: HostPool, names: Sequence[str]) -> dict[str, Outcome]:
    def restore(host: Host) -> Outcome:
        (store := ModelStore(host, crew.fleet)).go_back()
        return _outcome(store, "changed")

    return outcomes(crew.each(names, restore))


def _is_current(store: ModelStore, package: Package) -> bool:
    current = store.current()
    return current is not None and all(current.facts.get(key) == package.facts.get(key) for key in IDENTITY + OWN)


def _personal_digest(store: ModelStore, shared: Package) -> str:
    """Return the digest of the current model's weights, if that is a personal one of this run, round and format."""
    facts = current.facts if (current := store.current()) else {}
    return str(facts.get("weights_sha256", "")) if all(facts.get(key) == shared.facts[key] for key in IDENTITY) else ""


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
    text += f", within {checked['difference']:.1g} of Keras there" if checked else ""
    details = {"folder": store.folder, "version": current.number, **facts, **(checked or {}), "notes": list(notes)}
    return Outcome(status, text, details, list(notes))

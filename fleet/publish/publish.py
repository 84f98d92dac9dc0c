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
from fleet.publish.model_store import ModelStore
from fleet.publish.packages import Package, Packages
from fleet.publish.trial import try_model
from meadow.errors import MeadowError

FORMATS = ("litert", "savedmodel")  # the formats that a device's image can run, and so check
IDENTITY = ("run", "round", "model_format", "quantize")


def formats_for(role: str, has_gpu: bool) -> tuple[str, ...]:
    """Return the formats to try, best first. LiteRT is lighter, but does not use NVIDIA's GPUs."""
    return FORMATS[:1] if role == "evaluate" else FORMATS[::-1] if has_gpu else FORMATS


def publish(crew: HostPool, names: Sequence[str], parcels: Packages, form: str | None) -> dict[str, Outcome]:
    throttle = Throttle(crew.fleet.deploy.bandwidth)

    def put(host: Host) -> Outcome:
        containers = Containers(host, crew.fleet.slug)
        if containers.names.current not in fleet_containers(host, crew.fleet):
            raise MeadowError("it is not deployed", "Run fleet deploy.", "not_deployed")
        deployed, store = host.docker.inspect_container(containers.names.current), ModelStore(host, crew.fleet)
        suited = formats_for(crew.fleet.devices[host.name].role, deployed["HostConfig"]["Runtime"] == "nvidia")
        failures: list[MeadowError] = []
        for each in [form] if form else suited:
            try:
                if _is_current(store, package := parcels.get(each)):
                    return _outcome(store, "unchanged")
                checked = try_model(containers, deployed, store.stage(package.archive, throttle))
            except Offline:
                raise
            except MeadowError as error:
                store.discard_staged()
                failures.append(error)
                continue
            store.adopt_staged()
            outcome = _outcome(store, "changed", checked)
            outcome.lines = [f"{suited[0]} was passed over: {failure.message}" for failure in failures]
            return outcome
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
    return current is not None and all(current.facts.get(key) == package.facts[key] for key in IDENTITY)


def _outcome(store: ModelStore, status: str, checked: dict[str, Any] | None = None) -> Outcome:
    if (current := store.current()) is None:
        raise MeadowError(f"{store.folder}/current has lost its meadow.json", "Publish a run again.", "host")
    facts = {key: current.facts.get(key) for key in IDENTITY}
    text = f"{store.folder}/current is {'still ' * (status == 'unchanged')}version {current.number}: "
    text += f"round {facts['round']} of {facts['run']}, as {facts['model_format']}"
    text += f", within {checked['difference']:.1g} of Keras there" if checked else ""
    return Outcome(status, text, {"folder": store.folder, "version": current.number, **facts, **(checked or {})})

"""`fleet plan` and `fleet deploy`."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from fleet.config.sections import SERVER
from fleet.deploy.containers import Containers
from fleet.deploy.guard import changing, refuse_during_run
from fleet.deploy.models_mount import closed_to_containers, prepare_folder
from fleet.deploy.pinning import Pinning
from fleet.deploy.plan import SET_UP, Plan, Step, make_plans, recipe_of
from fleet.deploy.separate_server import require_separate_server
from fleet.deploy.set_up import set_up
from fleet.deploy.switch import Switch
from fleet.deploy.webhook import given_webhook, store_webhook
from fleet.facts.survey import Survey, survey
from fleet.hosts.disk import size_text
from fleet.hosts.host import Host
from fleet.hosts.outcome import Outcome, outcomes
from fleet.hosts.pool import HostPool
from fleet.hosts.watcher import Watcher
from fleet.images.context import image_name
from fleet.images.recipe import Recipe
from fleet.images.supply import Supply, build_findings, check_supply, prune_images
from meadow.errors import MeadowError


def plan(crew: HostPool, names: Sequence[str]) -> dict[str, Outcome]:
    require_separate_server(crew)
    surveys = _survey(crew, [SERVER, *names])
    pinning, plans = Pinning(crew, surveys), make_plans(crew.fleet, surveys, given_webhook(crew.fleet))
    due = {name: plan for name, plan in plans.items() if isinstance(plan, Plan) and Step.SEND in plan.steps}
    obstacles = build_findings(crew, {name: plan.recipe for name, plan in due.items()})
    plans |= {name: replace(plan, warnings=plan.warnings + obstacles) for name, plan in due.items()}
    return pinning.planned(outcomes({name: _pending_outcome(plan, "would change") for name, plan in plans.items()}))


def build(crew: HostPool, names: Sequence[str], watcher: Watcher) -> dict[str, Outcome]:
    require_separate_server(crew)
    recipes = crew.each(names, lambda host: recipe_of(crew.fleet, host.name, survey(host, crew.fleet)))
    if needed := [recipe for recipe in recipes.values() if isinstance(recipe, Recipe)]:
        Supply(crew, watcher).build(needed)
    images = {name: image_name(crew.fleet, recipe) for name, recipe in recipes.items() if isinstance(recipe, Recipe)}
    failures = {name: error for name, error in recipes.items() if isinstance(error, MeadowError)}
    return outcomes(
        {name: failures.get(name) or Outcome("built", images[name], {"image": images[name]}) for name in names}
    )


def deploy(crew: HostPool, names: Sequence[str], during_run: bool, watcher: Watcher) -> dict[str, Outcome]:
    """Deploy the named hosts, and always the server, since no device can pass the gate without it."""
    with changing(crew, "deploy"):
        require_separate_server(crew)
        surveys = _survey(crew, [SERVER, *names])  # the rollout keeps them up to date
        rollout, pinning = Rollout(crew, surveys, watcher), Pinning(crew, surveys)
        if (rollout.due or pinning.is_due) and rollout.may_begin():
            if not during_run:
                refuse_during_run(crew)
            if rollout.set_up_hosts() and not during_run:  # the server's Docker may have been closed to this user
                refuse_during_run(crew)
            pinning.apply()  # first, so that a failed build or gate cannot hold up a revocation
            rollout.build_images()
            for wave in rollout.waves():
                rollout.carry_out(wave)
                pinning.apply(wave)
            pinning.apply()  # every new device has made its key by now
            rollout.prune()
    return pinning.reported(rollout.results())


class Rollout:
    """The state of one deploy: each host's facts, plan and result."""

    def __init__(self, crew: HostPool, surveys: dict[str, Survey | MeadowError], watcher: Watcher) -> None:
        self._pool, self._fleet, self._surveys, self._watcher = crew, crew.fleet, surveys, watcher
        self._webhook = given_webhook(crew.fleet)
        self._plans = make_plans(crew.fleet, surveys, self._webhook)
        self._supply, self._switch = Supply(crew, watcher), Switch(crew, watcher)
        self._done: dict[str, Outcome | MeadowError] = {}
        self._sent: dict[str, int] = {}  # bytes, for each host that has its image
        self._set_up: dict[str, list[Step]] = {}

    @property
    def due(self) -> dict[str, Plan]:
        """The plans that have steps and have not been carried out yet."""
        plans = {name: plan for name, plan in self._plans.items() if isinstance(plan, Plan)}
        return {name: plan for name, plan in plans.items() if plan.steps and name not in self._done}

    def may_begin(self) -> bool:
        """Whether the server has a plan and every board is supported. Otherwise nothing may be changed."""
        mistakes = [plan for plan in self._plans.values() if isinstance(plan, MeadowError) and plan.code == "input"]
        return isinstance(self._plans[SERVER], Plan) and not mistakes

    def set_up_hosts(self) -> bool:
        """Run the steps that need root, and return whether the server was set up.

        The hosts are then planned again, since a Docker that was out of reach may hold containers.
        """
        due = {name: plan for name, plan in self.due.items() if set(plan.steps) & set(SET_UP)}
        self._set_up = {name: [step for step in plan.steps if step in SET_UP] for name, plan in due.items()}

        def prepare(host: Host) -> Survey:
            with self._supply.machines[due[host.name].found.machine.identity]:
                set_up(host, self._fleet, due[host.name], self._watcher)
            return survey(host, self._fleet)

        self._surveys |= self._pool.each(due, prepare)
        self._plans = make_plans(self._fleet, self._surveys, self._webhook)
        return SERVER in due and isinstance(self._surveys[SERVER], Survey)

    def build_images(self) -> None:
        recipes = {name: plan.recipe for name, plan in self.due.items() if Step.SEND in plan.steps}
        if self.may_begin() and recipes:
            check_supply(self._pool, recipes)
            self._supply.build(recipes.values())

    def waves(self) -> Iterator[list[str]]:
        """Yield the hosts to deploy together: the server, one canary for each image, then batches.

        A canary that is offline proves nothing, so another device takes its place.
        """
        if not self.may_begin():
            return
        if SERVER in self.due:
            yield [SERVER]
            if isinstance(self._done[SERVER], MeadowError):
                return
        self._switch.learn_keys()
        while (due := self.due) and not self._has_failed():
            yield self._canaries() or list(due)[: self._fleet.deploy.batch]

    def carry_out(self, names: list[str]) -> None:
        """Deploy a wave. While the server restarts, the canaries are already sent an update of their image."""
        due = self.due
        ahead = [name for name in self._canaries() if self._is_update(due[name])] if names == [SERVER] else []

        def work(host: Host) -> Outcome | None:
            if host.name in names:
                return self._apply(host, due[host.name])
            self._deliver(host, due[host.name])  # after a failure, its own wave tries again
            return None

        results = self._pool.each([*names, *ahead], work)
        self._done |= {name: result for name in names if (result := results[name]) is not None}

    def prune(self) -> None:
        """Remove unused images. This runs last, since the build host holds other hosts' images until they are sent."""
        wanted = {plan.spec.image for plan in self._plans.values() if isinstance(plan, Plan)}
        changed = [name for name, result in self._done.items() if isinstance(result, Outcome)]
        self._pool.each(changed, lambda host: prune_images(host, self._fleet, wanted))
        if self._supply.has_built and len(self._plans) > len(self._fleet.devices):
            with suppress(MeadowError), self._supply.source.reporting():
                prune_images(self._supply.source, self._fleet, wanted)

    def results(self) -> dict[str, Outcome]:
        return outcomes(
            {name: self._done.get(name) or _pending_outcome(plan, "skipped") for name, plan in self._plans.items()}
        )

    def _canaries(self) -> list[str]:
        """Return the first device that is due for each image that no device has passed the gate with."""
        due = {name: plan for name, plan in self.due.items() if name != SERVER}
        proven = {result.details["image"] for result in self._done.values() if isinstance(result, Outcome)}
        first = {plan.spec.image: name for name, plan in reversed(due.items()) if plan.spec.image not in proven}
        return [name for name in due if name in first.values()]

    def _is_update(self, plan: Plan) -> bool:
        return {Step.SEND, Step.REPLACE} <= set(plan.steps) and not plan.strays and self._supply.is_cached(plan.recipe)

    def _deliver(self, host: Host, plan: Plan) -> int:
        if host.name not in self._sent:
            self._sent[host.name] = self._supply.deliver(host, plan.found.machine.identity, plan.recipe)
        return self._sent[host.name]

    def _has_failed(self) -> bool:
        return any(isinstance(result, MeadowError) and result.code != "offline" for result in self._done.values())

    def _apply(self, host: Host, plan: Plan) -> Outcome:
        sent, gate = 0, {}
        for stray in plan.strays:
            Containers(host, self._fleet.slug, stray).remove_with_key()
        if Step.PREPARE_MODELS in plan.steps and plan.spec.models:
            prepare_folder(host, plan.spec.models, plan.spec.uid)
        if Step.CREATE in plan.steps or Step.REPLACE in plan.steps:
            sent = self._deliver(host, plan)
            self._pool.require_lock()  # a transfer can take hours
            plan = self._with_models_tried(host, plan)
            is_same = plan.found.current and plan.found.current.spec == plan.spec.digest
            gate = self._switch.to_current(host) if is_same else self._switch.to_new(host, plan.spec)
        elif Step.START in plan.steps or Step.RENEW in plan.steps:
            gate = self._switch.to_current(host)
        for name in plan.revoked:
            self._switch.revoke(name)
        webhook_steps = [step for step in plan.steps if step in (Step.SET_WEBHOOK, Step.REMOVE_WEBHOOK)]
        if webhook_steps:
            store_webhook(host, self._fleet)
        text = "deployed" + (f", {size_text(sent)} sent" if sent else "")
        if gate:
            text += f", {'trains' if self._fleet.devices[host.name].trains else 'evaluates'} on {gate['computed_on']}"
        details = _details(plan) | gate | {"steps": self._set_up.get(host.name, []) + plan.steps, "bytes_sent": sent}
        return Outcome(
            "changed", text, details, [f"- {plan.wording(step)}" for step in webhook_steps] + _warnings(plan)
        )

    def _with_models_tried(self, host: Host, plan: Plan) -> Plan:
        """Return the plan, without the models folder if a container cannot write there."""
        if plan.spec.models is None or Containers(host, self._fleet.slug).can_write_models(plan.spec):
            return plan
        warnings = [*plan.warnings, closed_to_containers(plan.spec.models)]
        return replace(plan, spec=replace(plan.spec, models=None), warnings=warnings)


def _survey(pool: HostPool, names: Sequence[str]) -> dict[str, Survey | MeadowError]:
    return pool.each(dict.fromkeys(names), lambda host: survey(host, pool.fleet))


def _pending_outcome(plan: Plan | MeadowError, pending: str) -> Outcome | MeadowError:
    if isinstance(plan, MeadowError):
        return plan
    if not plan.steps:
        return Outcome("unchanged", "up to date", _details(plan), _warnings(plan))
    steps = [f"- {plan.wording(step)}" for step in plan.steps] if pending != "skipped" else []
    return Outcome(pending.replace(" ", "_"), pending, _details(plan), steps + _warnings(plan))


def _details(plan: Plan) -> dict[str, object]:
    warnings = [finding.to_json() for finding in plan.warnings]
    return {
        "board": plan.found.machine.description,
        "image": plan.spec.image,
        "steps": plan.steps,
        "warnings": warnings,
    }


def _warnings(plan: Plan) -> list[str]:
    return [finding.as_warning for finding in plan.warnings]

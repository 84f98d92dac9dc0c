"""Checks each part and stage of a request against what an honest server would ask under the signed settings."""

from functools import lru_cache
from types import SimpleNamespace
from typing import Any, cast

from meadow.aggregation.stages import stages_of
from meadow.errors import MeadowError
from meadow.protocol.requests import Evaluate, Part, Personalize, Request, Train
from meadow.rounds.personalize import personalize_request
from meadow.rounds.round_task import evaluate_request, train_request
from meadow.rounds.run_config import RunConfig
from meadow.seeds import derive_seed
from meadow.signing.job import NOT_THE_OPERATORS, Job, changed, require_same
from meadow.strategies.catalogue import BUILT_IN

# What each stage adds to its options from one request to the next.
PER_REQUEST = {"compression": {"count", "digest", "round", "after"}, "secure_aggregation": {"rounds"}}


def require_signed_parts(job: Job, request: Request, device: str) -> int | None:
    """Return the round that the request trains, if any."""
    settings = job.training
    allowed = {
        **{"describe": True, "train": True, "fingerprint": job.blueprint},
        "evaluate": settings.evaluate_fraction or settings.compare_local or settings.personalize,
        **{"alone": settings.compare_local, "personalize": settings.personalize},
        **{"scores": settings.target == "anomalies", "secure_sum": settings.secure_aggregation},
    }
    for part in request.parts:
        if not allowed.get(part):
            problem = f"the server asks for {part}, which the signed settings do not call for"
            raise MeadowError(problem, NOT_THE_OPERATORS, "changed_settings")
    _require_stages(job, request)
    if request.describe:
        evaluates = not settings.privacy or settings.evaluate_fraction > 0
        asked = {"evaluates": True} | request.describe.model_dump(exclude={"wait"})
        require_same("describe", asked, {"evaluates": evaluates})
    if request.evaluate:
        _require_evaluation(job, request.evaluate, device)
    if request.scores:
        _require_one_of(
            "scores", request.scores, [{"batch_size": each.batch_size} for each in _evaluations(job, device)]
        )
    if request.personalize:
        if request.evaluate and (settings.privacy or settings.secure_aggregation):
            raise changed("personalize", "the personal model's scores", "privacy or secure_aggregation")
        _require_personalize(job, request.personalize, device)
    rounds = [_round_of(job, each, device, alone=True) for each in request.alone or ()]
    if rounds != sorted(set(rounds)):
        raise changed("alone", rounds, "each round once")
    number = _round_of(job, request.train, device) if request.train else None
    if number and (secure := request.stages.get("secure_aggregation")):  # or one update could be summed twice
        named = secure.get("rounds")
        require_same("secure_aggregation.rounds", named.get("train") if isinstance(named, dict) else None, number - 1)
    return number


def _require_stages(job: Job, request: Request) -> None:
    signed = stages_of(job.training)
    if request.train or request.stages:  # a request that sends no update may come without stages
        for name, options in request.stages.items():
            own = {key: value for key, value in options.items() if key not in PER_REQUEST.get(name, ())}
            require_same(name, own, signed.get(name))
            rounds = options.get("rounds", {})  # a device helps to unmask one sum for each of these
            if not (
                isinstance(rounds, dict) and all(each in range(job.training.rounds + 1) for each in rounds.values())
            ):
                raise changed(f"{name}.rounds", rounds, job.training.rounds)
        if request.train:
            require_same("stages", list(request.stages), list(signed))


def _require_evaluation(job: Job, part: Evaluate, device: str) -> None:
    signed = [each.model_dump() | {"confusion": part.confusion} for each in _evaluations(job, device)]
    _require_one_of("evaluate", part, signed)


def _evaluations(job: Job, device: str) -> list[Evaluate]:
    """Return the evaluation of each round at which a setting's schedule changes."""
    own = job.training_of(device)
    starts = {1, *(start for each in (own.batch_size, own.evaluate_steps) if isinstance(each, dict) for start in each)}
    return [evaluate_request(_config(job, device), start, device) for start in sorted(starts)]


def _require_one_of(name: str, part: Part, signed: list[dict[str, Any]]) -> None:
    if (asked := part.model_dump()) not in signed:
        require_same(name, asked, signed[0])


def _require_personalize(job: Job, part: Personalize, device: str) -> None:
    signed = personalize_request(_config(job, device), part.round, device)
    require_same("personalize", part.model_dump(), signed.model_dump())


def _round_of(job: Job, part: Train, device: str, alone: bool = False) -> int:
    """Return the round that a request is for, which its seed shows."""
    settings = job.training
    if (number := _rounds_by_seed(settings.seed, settings.rounds, device).get(part.seed)) is None:
        problem = f"the server asks for a train.seed that belongs to none of the {settings.rounds} signed rounds"
        raise MeadowError(problem, NOT_THE_OPERATORS, "changed_settings")
    signed = train_request(_config(job, device), number, device, 0 if alone else max(part.steps_before, 0), alone)
    free = {"mu", "loss_before"} if settings.strategy.own and not alone else set()  # the server runs that code
    if part.chance < settings.fraction:  # above that, it depends on who is online
        raise changed("train.chance", part.chance, settings.fraction)
    free.add("chance")
    require_same("train", part.model_dump(exclude=free), signed.model_dump(exclude=free))
    return number


@lru_cache(maxsize=4)
def _rounds_by_seed(seed: int, rounds: int, device: str) -> dict[int, int]:
    return {derive_seed(seed, "train", number, device): number for number in range(1, rounds + 1)}


def _config(job: Job, device: str) -> RunConfig:
    """Return as much of a run's config as makes a device's requests."""
    strategy = job.training.strategy
    options = {} if strategy.own else BUILT_IN[strategy.name](**strategy.options).device_options()
    config = SimpleNamespace(
        settings=job.training,
        device_settings={device: job.training_of(device)},
        is_check=job.check,
        aggregation=SimpleNamespace(device_options=options),
    )
    return cast(RunConfig, config)

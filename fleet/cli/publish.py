"""`fleet publish`."""

import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from fleet.cli.evaluation import evaluation_lines
from fleet.cli.hosts import Session, report, session
from fleet.cli.options import AsJson, Assignments, ConfigFile, Debug, Metric, Only
from fleet.deploy.guard import changing
from fleet.hosts.outcome import Outcome
from fleet.publish import publish as publishing
from fleet.publish.candidate import Candidate
from fleet.publish.if_better import check_options, decide
from fleet.publish.packages import Packages
from fleet.publish.registry import DONE, Registry, passed_over
from fleet.publish.scores import scores_of
from fleet.results.find import default_to_publish, find_run, is_live
from fleet.results.signed_run import check_quantize, operators_pins, require_signed_run
from meadow.comparison.metric_names import check_metric
from meadow.errors import InputError, MeadowError
from meadow.frameworks import FRAMEWORKS
from meadow.runs.folder import RunFolder

NEVER_TOOK_IT = Outcome("skipped", "it keeps its model, since it never took the live one. --only takes it back")


def publish(
    run: Annotated[
        str | None,
        typer.Argument(metavar="[RUN]", help="A run's id, name or folder, or live.", show_default="the latest"),
    ] = None,
    back: Annotated[bool, typer.Option("--back", help="Go back to the previous version.")] = False,
    form: Annotated[
        str | None,
        typer.Option(
            "--format", metavar="NAME", help="litert or savedmodel; onnx for PyTorch.", show_default="by board"
        ),
    ] = None,
    round: Annotated[str, typer.Option("--round", metavar="ROUND", help="final, best or a kept round.")] = "final",
    quantize: Annotated[str | None, typer.Option(metavar="TYPE", help="float16 or int8, for litert or onnx.")] = None,
    config: ConfigFile = None,
    assignments: Assignments = None,
    only: Only = None,
    as_json: AsJson = False,
    debug: Debug = False,
    shared: Annotated[
        bool, typer.Option("--shared", help="Give no device its personal model or its own threshold.")
    ] = False,
    if_better: Annotated[bool, typer.Option("--if-better", help="Publish only what beats the live model.")] = False,
    metric: Metric = None,
    margin: Annotated[
        float | None, typer.Option(metavar="X", help="The least gain for --if-better.", show_default="the schedule's")
    ] = None,
) -> None:
    """Install a run's model on the devices.

    Each device checks the model before it becomes the current one.
    A device that has a personal model converts that one itself.

    Examples:
    $ fleet publish               # the latest run's final model
    $ fleet publish --if-better   # only if it beats the live model
    $ fleet publish --back        # the previous version
    """
    with session(config, assignments, only, as_json, debug) as at:
        if back and (run or form or quantize or shared or round != "final"):
            raise InputError("--back takes no run, format, round or --shared", "Leave them out, or leave out --back.")
        if (back and (if_better or metric)) or (margin is not None and not if_better):
            hint = "--margin needs --if-better, and --back takes neither --if-better nor --metric."
            raise InputError("these options do not go together", hint)
        publishing.check_format(at.config.fleet.framework, form, quantize)
        if is_live(run) and round != "final":
            raise InputError("the live model is one round of its run", "Leave out --round, or name that run.")
        if not at.devices:
            raise InputError("there is no device to publish to", "Add one with fleet add, or check --only.")
        defaults = at.config.fleet.schedule
        margin = defaults.margin if margin is None else margin
        if if_better:
            check_options(quantize, margin)
        which = int(round) if round.isdecimal() else round
        candidate = None
        if not back:
            folder = find_run(run, config) if run or if_better else default_to_publish(config, at.output.console.print)
            _require_fleets_framework(folder, at.config.fleet.framework)
            if at.config.fleet.signed_jobs:  # before the devices are asked to score it
                check_quantize(quantize)
                require_signed_run(folder, operators_pins(at.crew), which)
            candidate = Candidate(folder, which, is_live(run), form, quantize, shared)
        if candidate and metric:
            check_metric(candidate.run.settings(), metric)
        metric, at.output.document = metric or defaults.metric, {"warnings": []}
        with changing(at.crew, "publish"), (registry := Registry(at.crew, at.output.console.print)).holding():
            if candidate is None:
                _go_back(at, registry, is_fleet_wide=not only)
            elif if_better:
                _publish_if_better(at, registry, candidate, bool(only), metric, margin)
            else:
                _publish_regardless(at, registry, candidate, at.devices if only else None, metric)


def _require_fleets_framework(run: RunFolder, framework: str) -> None:
    if run.framework != framework:
        title, other = FRAMEWORKS[run.framework].title, FRAMEWORKS[framework].title
        problem = (
            f"the run {run.read()['id']} is for {title}, and the devices of a {other} fleet cannot check its model"
        )
        hint = f"Publish a {other} run. Or, with `framework: {run.framework}` in fleet.yaml, run fleet deploy first."
        raise InputError(problem, hint)


def _publish_regardless(
    at: Session, registry: Registry, candidate: Candidate, only: list[str] | None, metric: str | None
) -> None:
    say = at.output.console.print
    scores = scores_of(registry, candidate, at.devices, only, metric, say)
    at.output.document["comparison"] = scores.comparison
    say(scores.text)
    if scores.warning:
        _warn(at, "worse", scores.warning)
    report(at.output, results := _install(at, registry, candidate, at.devices))
    _record(at, registry, candidate, results, only, None)


def _publish_if_better(
    at: Session, registry: Registry, candidate: Candidate, has_only: bool, metric: str | None, margin: float
) -> None:
    say = at.output.console.print
    decision = decide(at.crew, registry, candidate, at.devices, metric, margin, say)
    at.output.document |= {"comparison": decision.comparison, "verdict": (verdict := decision.verdict)}
    if decision.comparison and decision.comparison["examples"]:
        say("\n".join(evaluation_lines(decision.comparison)))
    if verdict and decision.is_refusal:
        problem = f"{candidate.stored} was not published. {verdict['reason']}"
        raise MeadowError(problem, verdict["hint"], verdict["code"])
    say(verdict["reason"] if verdict else "The model is published already. Any device that lacks it gets it now.")
    results = _install(at, registry, candidate, decision.devices) | decision.others
    report(at.output, {name: results[name] for name in at.devices})
    only = decision.devices if has_only or decision.others else None
    _record(at, registry, candidate, results, only, verdict if verdict and verdict["better"] else None)


def _install(at: Session, registry: Registry, candidate: Candidate, names: list[str]) -> dict[str, Outcome]:
    with suppress(MeadowError):  # the export gives the same error for a bad round, and `_record` warns of any other
        candidate.store(registry.desk)
    with tempfile.TemporaryDirectory() as scratch:
        options = candidate.round, candidate.quantize, Path(scratch), at.output.console.print
        packages = Packages(at.crew, candidate.run, *options, candidate.stored, candidate.is_live_copy)
        form = FRAMEWORKS[packages.framework].device_format if candidate.quantize else candidate.format
        return publishing.publish(at.crew, names, packages, form, candidate.shared)


def _record(
    at: Session,
    registry: Registry,
    candidate: Candidate,
    results: dict[str, Outcome],
    only: list[str] | None,
    verdict: dict[str, Any] | None,
) -> None:
    if any(result.status in DONE for result in results.values()):
        try:
            summary = registry.published(candidate.publication(registry.desk, only, verdict), results)
            at.output.document["live"] = summary["model"]
        except MeadowError as error:
            _warn(at, "not_recorded", f"the server does not know that this model is live: {_mend(error, 'publish it')}")


def _go_back(at: Session, registry: Registry, is_fleet_wide: bool) -> None:
    kept: dict[str, Outcome] = {}
    with suppress(MeadowError):
        summary = registry.catch_up(at.devices)  # only a model that the server knows of can be withdrawn
        if is_fleet_wide:
            kept = dict.fromkeys(passed_over(summary, at.devices), NEVER_TOOK_IT)
    results = publishing.go_back(at.crew, [name for name in at.devices if name not in kept]) | kept
    report(at.output, {name: results[name] for name in at.devices})
    if any(result.status in DONE for result in results.values()):
        try:
            at.output.document["live"] = registry.withdrawn(results, is_fleet_wide)["model"]
        except MeadowError as error:
            fix = _mend(error, "publish the run that the devices now serve, not --back,")
            _warn(at, "not_recorded", f"the server does not know that a model was withdrawn: {fix}")


def _mend(error: MeadowError, action: str) -> str:
    return f"{error.message}. {error.hint}" + f" Then {action} again." * (error.code != "version")


def _warn(at: Session, code: str, message: str) -> None:
    at.output.document["warnings"].append({"code": code, "message": message})
    at.output.console.print(f"Warning: {message}", style="yellow")

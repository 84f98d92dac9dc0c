"""The handler of `measure`: finds what each of some stored models held out on this device, and scores them on it."""

import shutil
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from meadow.client.protections import protections_of
from meadow.client.work import Work
from meadow.comparison.device_side import Measuring, measure_together, read_test_part, require_fit
from meadow.comparison.device_verdict import judge_on_device
from meadow.comparison.metric_terms import MetricTerms
from meadow.data.held_out import HeldOut, in_common
from meadow.data.private.errors import withholding_reasons
from meadow.data.private.record import ON_A_DEVICE, copy_record, exists
from meadow.data.schema import Schema
from meadow.data.sides import Sides
from meadow.data.split_files import SplitFiles
from meadow.delivery.device_runtimes import OTHER_FRAMEWORK
from meadow.errors import MeadowError
from meadow.export.personal_weights import read_personal_weights
from meadow.frameworks import FRAMEWORKS, TENSORFLOW, is_installed
from meadow.protocol.measure_reply import Measured
from meadow.protocol.requests import UPGRADE, Measure, ModelToMeasure, Request, Verdicts
from meadow.protocol.verdict_reply import VERDICTS_ONLY
from meadow.trainer.errors import Refusal
from meadow.trainer.wire import Packet

ACROSS_FRAMEWORKS = "Name only runs of the fleet's framework, or use fleet evaluate --data on a machine that has both."


def measure(work: Work, request: Request, reply: Packet) -> None:
    assert request.measure
    _require_allowed(work, request.measure)
    for model in request.measure.models:
        if not is_installed(framework := _framework_of(work, model)) and not work.context.light:
            problem = f"round {model.round} of {model.run} is for {FRAMEWORKS[framework].title}, which it does not have"
            raise MeadowError(problem, ACROSS_FRAMEWORKS, OTHER_FRAMEWORK)
    shutil.rmtree(scratch := work.data.scratch, ignore_errors=True)  # a crash may have left it
    scratch.mkdir(parents=True)
    try:
        found, part = _measure(work, request), request.measure
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    reply.header["measure"] = _verdicts(part, part.verdicts, found) if part.verdicts else found


def _require_allowed(work: Work, part: Measure) -> None:
    for model in part.models:
        protections = protections_of(work.identity, work.context, model.run)
        if protections and not part.verdicts:
            problem = f"it gives verdicts and no scores, because of {' and '.join(sorted(protections))}"
            raise MeadowError(problem, "Run fleet deploy, so that the server asks for verdicts.", VERDICTS_ONLY)
        if model.personal_of and ("privacy" in protections or work.store.is_private(model.run)):
            problem = f"it says nothing of its personal model of {model.run}, because of privacy"
            raise MeadowError(problem, "Compare the shared models.", "private_model")
    if part.verdicts and not {at for pair in part.verdicts.pairs for at in pair} <= {*range(len(part.models))}:
        raise MeadowError("it was asked to compare a model that it was not sent", UPGRADE, "version")


def _verdicts(part: Measure, asked: Verdicts, found: dict[str, Any]) -> dict[str, Any]:
    try:
        measured = Measured(**found)
    except ValidationError:
        raise MeadowError(
            "a model's scores are not finite", "Check that its run did not diverge.", "rejected"
        ) from None
    return judge_on_device(MetricTerms(part.targets, part.metrics, part.tested), measured, asked).model_dump()


def _measure(work: Work, request: Request) -> dict[str, Any]:
    assert request.measure
    models, read = request.measure.models, dict[str, HeldOut]()
    own = [_held_out(work, model, read) for model in models]
    files = [SplitFiles(work.data.splits, each.reading.split) if each.reading.split else None for each in own]
    held, unknown = in_common(own), None
    if any(
        model.trained_here and not (each and model.run in each.runs())
        for model, each in zip(models, files, strict=True)
    ):
        unknown = "no_record"
    elif any(each and each.origin.unknown_before for each in files):
        newer = in_common([_since_the_start(*pair) for pair in zip(own, files, strict=True)])
        held, unknown = (newer, None) if len(newer[0].rows) else (held, "nothing_newer")
    if not len(held[0].rows):
        problem = "it has no example that all the models held out" if len(own[0].rows) else "it has no test examples"
        hint = "Add data, or compare runs that have the same seed and read it alike."
        if len(own[0].rows):  # more data cannot help where every example is read differently
            hint += " After a change to load_data or the data settings, publish one run with plain fleet publish."
        raise MeadowError(problem, hint, "no_examples")
    found = measure_together(held, [_measuring(work, request, model) for model in models], work.data.scratch)
    return found | {"unknown": unknown, "test_examples": max(len(each.rows) for each in own)}


def _held_out(work: Work, model: ModelToMeasure, read: dict[str, HeldOut]) -> HeldOut:
    """Return the model's test examples. Models that read the data alike share one decoding, which `read` keeps."""
    key = model.data.model_dump_json(exclude={"limit"}) + (model.inputs["code"] if model.data.load_data_in else "")
    if key not in read:
        # A cache holds one decoding. The first model is likely to have made the one that is there.
        cache = work.data.scratch / f"data-{len(read)}" if read else work.data.decoded
        record = _copy_of_record(work, model, work.data.scratch / f"sides-{len(read)}.npy")
        loader = _for(work, model).loader() if model.data.load_data_in else None
        is_private, private = bool(model.data.reading.get("private")), work.identity.records / ON_A_DEVICE
        with withholding_reasons(is_private or exists(private)):
            if is_private:
                record = copy_record(private, work.data.scratch / f"private-{len(read)}.npy")
            found = read_test_part(work.path, cache, model.data, loader, record).without_trained(Sides(record))
            if exists(private) and not is_private:
                found = in_common([found, _never_trained_privately(work, model, private, len(read))])[0]
        read[key] = found
    schema = Schema(**work.read_input(model.inputs["model"])["schema"])
    require_fit(read[key], schema, model.data.target, f"round {model.round} of {model.run}")
    return read[key]


def _never_trained_privately(work: Work, model: ModelToMeasure, record: Path, number: int) -> HeldOut:
    """Return what a private run would hold out, if it read the data as this model's run did."""
    options = model.data.model_copy(update={"reading": model.data.reading | {"private": {}, "revision": 2}})
    loader = _for(work, model).loader() if options.load_data_in else None
    copy = copy_record(record, work.data.scratch / f"private-{number}.npy")
    return read_test_part(work.path, work.data.scratch / f"private-data-{number}", options, loader, copy)


def _copy_of_record(work: Work, model: ModelToMeasure, copy: Path) -> Path | None:
    """Copy the record of sides, since only training may decide an example's side."""
    if (origin := model.data.split) is None:
        return None
    if (record := SplitFiles(work.data.splits, origin).record).exists():
        shutil.copyfile(record, copy)
    return copy


def _since_the_start(held: HeldOut, files: SplitFiles | None) -> HeldOut:
    if not (files and files.origin.unknown_before):
        return held
    return held.newer_than(Sides(files.at_the_start) if files.knows_the_start() else None)


def _measuring(work: Work, request: Request, model: ModelToMeasure) -> Measuring | None:
    """Return None if the device lacks the personal weights that are asked for."""
    if model.personal_of is None:
        return partial(_ask, work, request, model, request.blobs[model.weights])
    try:
        weights = read_personal_weights(work.store.personal_path(model.run, model.personal_of), model.round)
    except Refusal:
        return None
    return partial(_ask, work, request, model, weights)


def _ask(work: Work, request: Request, model: ModelToMeasure, weights: bytes, files: dict[str, str]) -> Packet:
    assert request.measure
    arguments = request.measure.model_dump(exclude={"models", "verdicts"})
    arguments |= model.model_dump(include={"batch_size", "threshold", "around"})
    own = _for(work, model)
    own.trainer.wait_until_ready()
    data = files | {"private": True}
    return own.trainer.ask("measure", work.context.limit, weights, definition=own.definition, data=data, **arguments)


def _for(work: Work, model: ModelToMeasure) -> Work:
    """Return the work of one model. That replaces the trainer if the model has other code, or another framework."""
    assert work.with_context
    own = {"inputs": model.inputs, "data": model.data, "framework": _framework_of(work, model)}
    return work.with_context(work.context.model_copy(update=own))


def _framework_of(work: Work, model: ModelToMeasure) -> str:
    return str(work.read_input(model.inputs["model"]).get("framework", TENSORFLOW))

"""What a device does with each part of a request. A handler adds its answer to the reply."""

from collections.abc import Callable

from meadow.client.disclosure_data import log_findings, with_validation
from meadow.client.measuring import measure
from meadow.client.personalizing import personalize
from meadow.client.private_training import noised_count, train_privately, withheld
from meadow.client.work import Work
from meadow.data import limits
from meadow.data.dataset import Dataset
from meadow.data.description import NAMED, Description, describe
from meadow.data.options import Declarations
from meadow.data.private.description import describe_held_out
from meadow.data.readers.images import ShapeNeeded
from meadow.privacy.past import note_training_without_privacy
from meadow.protocol.records import versions
from meadow.protocol.requests import Describe, Request
from meadow.trainer.wire import Packet

Handler = Callable[[Work, Request, Packet], None]


def describe_data(work: Work, request: Request, reply: Packet) -> None:
    assert request.describe
    try:
        found = work.data.read(work.path, work.context, work.loader(), request.describe.wait, work.identity.records)
    except ShapeNeeded as needed:
        reply.header["pending"] = {"image_shapes": needed.stored}
        return
    if isinstance(found, Dataset):
        reply.header.update(describe=_description(work, found, request.describe).model_dump(), versions=versions())
    else:
        reply.header["pending"] = {"done": found}


def _description(work: Work, dataset: Dataset, part: Describe) -> Description:
    options, privacy = work.context.data, work.context.privacy
    if not privacy:
        return describe(dataset, options.target)
    log_findings(dataset, NAMED)
    description = describe_held_out(dataset, options.target, Declarations.of(privacy), part.evaluates)
    if options.reading.get("holdout") != 1:  # else it only evaluates
        description.train = min(noised_count(work, len(dataset.parts["train"].rows)), limits.EXAMPLES)
    return description


def fingerprint(work: Work, request: Request, reply: Packet) -> None:
    assert request.fingerprint
    reply.header["fingerprint"] = work.ask_trainer("fingerprint", request.blobs["weights"], request.fingerprint).header


def evaluate(work: Work, request: Request, reply: Packet) -> None:
    assert request.evaluate
    reply.header["evaluate"] = work.ask_trainer("evaluate", request.blobs["weights"], request.evaluate).header


def train(work: Work, request: Request, reply: Packet) -> None:
    """Train. The evaluation in the same request comes out of the time budget, but leaves at least half of it."""
    part = request.train
    assert part
    if part.time_budget and "evaluate" in reply.header:
        left = max(part.time_budget - reply.header["evaluate"]["seconds"], part.time_budget / 2)
        part = part.model_copy(update={"time_budget": left})
    if work.context.privacy:
        reply.header["train"], blobs = train_privately(work, request.blobs["weights"], part)
    else:
        note_training_without_privacy(work.identity.records)
        reply.header["train"], blobs = work.ask_trainer("train", request.blobs["weights"], part)
    reply.blobs.update(blobs)


def train_alone(work: Work, request: Request, reply: Packet) -> None:
    assert request.alone is not None and request.evaluate
    if work.context.privacy:
        raise withheld("the scores of a model that was trained alone, without noise", "Leave out compare_local.")
    note_training_without_privacy(work.identity.records)
    weights, steps = request.blobs.pop("initial"), 0  # taken out, so that the first round frees them
    if not (request.scores or request.personalize):
        request.blobs.pop("weights", None)  # the shared weights have been evaluated
    for part in request.alone:
        trained = work.ask_trainer("train", weights, part.model_copy(update={"steps_before": steps}))
        weights, steps = trained.blobs["weights"], steps + trained.header.get("steps", 0)
    reply.header["alone"] = work.ask_trainer("evaluate", weights, request.evaluate).header


def score(work: Work, request: Request, reply: Packet) -> None:
    assert request.scores
    scores = work.ask_trainer("scores", request.blobs["weights"], request.scores).header
    reply.header["scores"] = with_validation(scores, work.dataset) if work.context.privacy else scores


# By the request's field, in the order in which they run.
HANDLERS: dict[str, Handler] = {
    "describe": describe_data,
    "fingerprint": fingerprint,
    "evaluate": evaluate,
    "train": train,
    "alone": train_alone,
    "scores": score,
    "personalize": personalize,
    "measure": measure,
}

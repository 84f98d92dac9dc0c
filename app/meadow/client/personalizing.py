"""The handler of `personalize`. Under privacy or secure aggregation, the figures behind the choice stay here."""

import logging

from meadow.client.protections import protections_of
from meadow.client.work import Work
from meadow.errors import MeadowError
from meadow.protocol.device_limits import SITTING_OUT
from meadow.protocol.requests import Personalize, Request
from meadow.trainer.wire import Packet

log = logging.getLogger(__name__)

OF_THE_MACHINE = (*SITTING_OUT, "trainer_died", "trainer_late", "out_of_memory", "disk")


def personalize(work: Work, request: Request, reply: Packet) -> None:
    part, shared, run = request.personalize, request.blobs["weights"], work.context.run
    assert part
    protections = protections_of(work.identity, work.context, run)
    work.store.discard_personal(run, part.device)  # from before a resume, so out of date
    if "privacy" in protections:
        _personalize_privately(work, part, shared)
        reply.header["personalize"] = {"withheld": "privacy"}
        return
    choice, blobs = work.ask_trainer("personalize", shared, part)
    if request.evaluate and not protections:
        reply.header["personal"] = work.ask_trainer("evaluate", blobs["weights"], request.evaluate).header
    if choice["chosen"] == "personal":
        work.store.save_personal(run, part.device, part.round, blobs["weights"], work.model_files())
    if protections:
        _keep_choice(work, part, choice)
        choice = {"withheld": "secure_aggregation", "chosen": choice["chosen"]}
    reply.header["personalize"] = choice


def _personalize_privately(work: Work, part: Personalize, shared: bytes) -> None:
    """Store the chosen weights even if they are the shared ones, so that no later step differs by the choice."""
    work.store.mark_private(work.context.run)
    work.files("personalize")  # data that cannot be read is reported, as in a round
    try:
        choice, blobs = work.ask_trainer("personalize", shared, part)
    except MeadowError as error:
        log.warning("Tuning failed: %s. %s", error.message, error.hint)
        if error.code in OF_THE_MACHINE:
            raise MeadowError("it did not finish tuning a model", "Its log says why.", error.code) from None
        # One training example can cause any other failure, so the reply must not show it.
        choice, blobs = {"chosen": "shared", "reason": f"tuning failed: {error.message}"}, {}
    weights = blobs["weights"] if choice["chosen"] == "personal" else shared
    work.store.save_personal(work.context.run, part.device, part.round, weights, work.model_files())
    _keep_choice(work, part, choice)


def _keep_choice(work: Work, part: Personalize, choice: dict[str, object]) -> None:
    path = work.store.save_choice(work.context.run, part.device, {"round": part.round, **choice})
    why = choice["reason"] or "the tuned model was better on validation data"
    log.info("%s chose the %s model: %s. The figures are in %s", part.device, choice["chosen"], why, path)

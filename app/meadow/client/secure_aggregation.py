"""A device's part in secure aggregation, beside the stage: it does no work whose results would leave unmasked."""

from meadow.aggregation.stages import SECURE
from meadow.client.work import Work
from meadow.data.class_weights import training_counts
from meadow.data.target_description import describe_target
from meadow.errors import MeadowError
from meadow.protocol.requests import Context, Request
from meadow.secure_sum.session import SUSPECT_THE_SERVER
from meadow.trainer.importance import importance

MASKED = {"evaluate", "train", "scores"}  # the parts whose results the stage holds back


def require_masking(request: Request, context: Context) -> None:
    """Raise MeadowError if, in a run with secure aggregation, the request's results would leave in the clear."""
    has_stage = SECURE in request.stages
    if not (has_stage or SECURE in (context.needs or ())):
        return
    asked = set(request.parts)
    if clear := sorted(asked - MASKED - {"secure_sum"} if has_stage else asked & {*MASKED, "alone"}):
        problem = f"the server asks for {' and '.join(clear)} without secure aggregation"
        raise MeadowError(problem, SUSPECT_THE_SERVER, SECURE)


def own_importance(work: Work) -> float:
    """Return the device's importance under class weights. The server could misuse a say in it to single one out."""
    schema = work.definition["schema"]
    if work.context.privacy or not schema.get("class_weights"):  # a private device's classes must not show
        return 1.0
    counts = training_counts(schema["classes"], [describe_target(work.dataset, work.context.data.target)])
    return importance(counts, schema)

"""Reads the replies to what a run asks after its last round: anomaly scores, and personal models."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, Field

from meadow.protocol.replies import Failure, Figures, Tally, Text, finite, read_evaluation, read_part
from meadow.trainer.score_histogram import LAST_BIN
from meadow.trainer.wire import Packet

Histogram = Annotated[
    list[tuple[Annotated[int, Field(ge=-LAST_BIN, le=LAST_BIN)], Tally]], Field(max_length=2 * LAST_BIN + 1)
]
Scalars = Annotated[dict[Text, float], Field(max_length=400), AfterValidator(finite)]


class Scores(BaseModel):
    """Histograms of a device's anomaly scores: on its validation data, and on its test data by label."""

    validation: Histogram = []
    independent: Tally = 0  # how many of those examples share no row
    normal: Histogram = []
    anomalous: Histogram = []
    unlabelled: Histogram = []


class Validation(BaseModel):
    examples: Tally
    shared: Scalars = {}
    personal: Scalars = {}


class Tuning(BaseModel):
    method: Text
    examples: Tally
    done: Annotated[float, Field(ge=0, le=1)]  # the share of its steps that the time limit allowed


class Choice(BaseModel):
    """Which model a device chose, and the results on validation data that it chose by."""

    chosen: Literal["shared", "personal"]
    validation: Validation
    reason: Text | None = None
    tuning: Tuning | None = None


class Withheld(BaseModel):
    """What a device says in place of a Choice. Under privacy, it does not say which model it chose either."""

    withheld: Literal["privacy", "secure_aggregation"]
    chosen: Literal["shared", "personal"] | None = None


def read_scores(reply: Packet | Failure) -> Scores | Failure:
    return read_part(reply, "scores", Scores)


def read_personal(reply: Packet | Failure) -> dict[str, Any] | Failure:
    """Return a device's entry in the run's `personal`. A device without test data has no metrics."""
    said = reply.header.get("personalize") if isinstance(reply, Packet) else None
    if isinstance(said, dict) and "withheld" in said:
        little = read_part(reply, "personalize", Withheld)
        return little if isinstance(little, Failure) else little.model_dump(exclude_none=True)
    if isinstance(choice := read_part(reply, "personalize", Choice), Failure):
        return choice
    assert isinstance(reply, Packet)
    tested: dict[str, Figures] = {}
    for model, part in (("shared", "evaluate"), ("personal", "personal")) if "evaluate" in reply.header else ():
        if isinstance(result := read_evaluation(reply, part), Failure):
            return result
        tested[model] = result.figures
    metrics = {model: tested[model].all_metrics if tested else {} for model in ("shared", "personal")}
    return metrics | {"examples": tested["shared"].examples if tested else 0} | choice.model_dump(exclude_none=True)

"""The fleet's histograms of anomaly scores, under secure aggregation."""

from functools import partial

from meadow.aggregation.pipeline import Stages
from meadow.aggregation.secure.figures import HISTOGRAMS, Groups, scores_from
from meadow.aggregation.secure.stage import OfferedScores
from meadow.aggregation.stages import SECURE
from meadow.errors import InputError
from meadow.protocol.closing_replies import Scores
from meadow.protocol.replies import Failure, read_part
from meadow.protocol.requests import Request, Score
from meadow.rounds.admission import Admission
from meadow.rounds.everyone import ask_everyone
from meadow.rounds.failures import patience_on_anomalies, too_few_devices
from meadow.rounds.round_task import evaluate_request
from meadow.rounds.run_config import RunConfig
from meadow.rounds.secure.attempt import MOST_ATTEMPTS, Summing, Terms
from meadow.rounds.secure.journal import Journal
from meadow.runs.checkpoints import Checkpoint

Offers = dict[str, OfferedScores]


def summed_scores(
    config: RunConfig, current: Checkpoint, admission: Admission, activity: str
) -> tuple[Scores, dict[str, Failure]]:
    """Return the sum of the histograms, and why devices are not in it. Each is summed over the devices that have it."""
    summing, stages = Summing(config, admission.exchange, Journal(config.run.sums)), Stages(config.stages, current)
    minimum, read = config.stages[SECURE]["min_devices"], partial(read_part, part="scores", form=OfferedScores)

    def request_for(name: str) -> Request:
        options, blobs = stages.request(name)
        batch_size = evaluate_request(config, max(current.round, 1), name).batch_size
        return Request(scores=Score(batch_size=batch_size), stages=options, blobs=blobs)

    limit = 2 * config.settings.deadline
    offers, missing = ask_everyone(admission, request_for, read, limit, activity)
    if config.settings.patience and _holders(offers, "anomalous"):
        raise patience_on_anomalies()
    sums, refused, number = dict[str, Groups](), set[str](), current.trained_in
    dropped: dict[str, Failure] = {}  # from the last attempt that failed
    for _ in range(MOST_ATTEMPTS + len(HISTOGRAMS)):
        left = [part for part in HISTOGRAMS if part not in {*sums, *refused}]
        members = {part: summing.journal.members(number, part) or _holders(offers, part) for part in left}
        able = {part: names for part, names in members.items() if names <= _holders(offers, part)}
        if not (names := next((names for names in able.values() if len(names) >= minimum), None)):
            break
        terms = {part: {name: offers[name].offers[part] for name in names} for part in able if able[part] == names}
        outcome = summing.attempt(Terms(number, current, terms, minimum, activity))
        if outcome.sums:
            sums |= outcome.sums
            missing |= outcome.dropped if "validation" in terms else {}
        elif outcome.is_refused:
            refused |= terms.keys()
        else:
            known = {} if outcome.is_spent else {name: offers[name] for name in offers.keys() - outcome.dropped.keys()}
            offers, absent = ask_everyone(admission, request_for, read, limit, activity, known)
            missing, dropped = missing if "validation" in sums else absent, outcome.dropped
    if "validation" not in sums:
        is_repeated = bool(refused or summing.journal.members(number, "validation"))
        raise _no_threshold(activity, minimum, dropped | missing, is_repeated)
    for part in (part for part in HISTOGRAMS if part not in sums and _holders(offers, part)):
        admission.progress.notice(
            f"Warning: too few devices have {part} test examples for a secure sum of their scores"
        )
    return scores_from(sums), missing


def _holders(offers: Offers, part: str) -> frozenset[str]:
    return frozenset(name for name, each in offers.items() if part in each.offers)


def _no_threshold(activity: str, minimum: int, missing: dict[str, Failure], is_repeated: bool) -> Exception:
    if is_repeated:
        return too_few_devices(f"{activity} needs the same devices as when their scores were first summed", missing)
    if missing:
        return too_few_devices(f"{activity} needs {minimum} devices for a secure sum", missing)
    problem = f"fewer than {minimum} devices have enough examples to hold some out for the threshold"
    return InputError(problem, "Add data, or lower training.window.")

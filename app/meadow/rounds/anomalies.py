"""`target: anomalies`: sets the final model's thresholds from the devices' held-out scores, and judges them."""

from collections.abc import Iterator, Mapping
from typing import Any

from meadow.errors import InputError
from meadow.protocol.closing_replies import Scores, read_scores
from meadow.protocol.requests import Request, Score
from meadow.rounds.admission import Admission
from meadow.rounds.everyone import ask_everyone
from meadow.rounds.round_task import evaluate_request
from meadow.rounds.run_config import RunConfig
from meadow.rounds.server_model import ServerModel
from meadow.rounds.threshold import judged, merged, size, threshold_bin
from meadow.runs.checkpoints import Checkpoint
from meadow.runs.record import UpdateFields
from meadow.settings import Training
from meadow.text import list_names

TOO_MANY = 1.5  # times the false alarms that were asked for


def set_thresholds(config: RunConfig, final: Checkpoint, admission: Admission, model: ServerModel) -> UpdateFields:
    """Return the run's `threshold` and `anomalies`."""
    settings, blobs = config.settings, {"weights": final.weights.tobytes()}

    def request_for(name: str) -> Request:
        return Request(scores=Score(batch_size=evaluate_request(config, final.round, name).batch_size), blobs=blobs)

    scores, _ = ask_everyone(admission, request_for, read_scores, 2 * settings.deadline, "Setting the threshold")
    found = _results(dict(sorted(scores.items())), settings, model.anomaly_scores(final))
    for warning in _warnings(found, settings):
        admission.progress.notice(f"Warning: {warning}")
    own = {name: each["threshold"] for name, each in found["devices"].items()}
    return {"threshold": own if settings.threshold == "device" else found["threshold"], "anomalies": found}


def _results(scores: Mapping[str, Scores], settings: Training, on_server: Scores | None) -> dict[str, Any]:
    asked, pooled = settings.false_alarms, merged(scores.values())
    if not size(pooled.validation):
        problem = "no device has enough training examples to hold some out for the threshold"
        raise InputError(problem, "Add data, or lower training.window.")
    fleets, devices = threshold_bin(pooled.validation, asked), {}
    for name, each in scores.items():
        has_its_own = settings.threshold == "device" and size(each.validation)
        devices[name] = judged(each, threshold_bin(each.validation, asked) if has_its_own else fleets)
    found: dict[str, Any] = judged(pooled, fleets) | {"asked": asked, "devices": devices}
    # Count each device's alarms at the threshold that it will use.
    found["flagged"] = sum(each["flagged"] for each in devices.values())
    for rate, part in (("false_alarms", "normal"), ("recall", "anomalous")):
        if found[part]:
            found[rate] = sum(round((each[rate] or 0) * each[part]) for each in devices.values()) / found[part]
    return found | ({"server": judged(on_server, fleets)} if on_server else {})


def _warnings(found: dict[str, Any], settings: Training) -> Iterator[str]:
    asked, fix = settings.false_alarms, "Add normal data, or raise training.false_alarms"
    least = 1 / (TOO_MANY * asked) - 1
    if settings.threshold == "fleet":
        if (count := found["set_on"]) < least:
            few = f"the threshold rests on {count:,} held-out examples"
            yield f"{few}, so expect {1 / (count + 1):.2%} false alarms, not {asked:.2%}. {fix}"
        return
    counts = {name: each["set_on"] for name, each in found["devices"].items()}
    if without := [name for name, count in counts.items() if not count]:
        yield f"{list_names(without)} got the fleet's threshold, for lack of held-out examples"
    if short := {name: count for name, count in counts.items() if 0 < count < least}:
        few = f"the thresholds of {list_names(list(short))} rest on as few as {min(short.values()):,} held-out examples"
        yield f"{few}, so expect up to {1 / (min(short.values()) + 1):.2%} false alarms, not {asked:.2%}. {fix}"

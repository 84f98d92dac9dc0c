"""`target: anomalies`: sets the final model's thresholds from the devices' held-out scores, and judges them."""

from collections.abc import Iterator, Mapping
from typing import Any

from meadow.errors import InputError
from meadow.protocol.closing_replies import Scores, read_scores
from meadow.protocol.replies import Failure
from meadow.protocol.requests import Request, Score
from meadow.rounds.admission import Admission
from meadow.rounds.everyone import ask_everyone
from meadow.rounds.failures import patience_on_anomalies
from meadow.rounds.round_task import evaluate_request
from meadow.rounds.run_config import RunConfig
from meadow.rounds.secure.scores import summed_scores
from meadow.rounds.server_model import ServerModel
from meadow.rounds.threshold import judged, merged, size, threshold_bin
from meadow.runs.checkpoints import Checkpoint, as_bytes
from meadow.runs.record import UpdateFields
from meadow.settings import Training
from meadow.text import list_names
from meadow.trainer.score_histogram import upper_edge

TOO_MANY = 1.5  # times the false alarms that were asked for
LARGE = 100  # as an input


def check_held_out_data(config: RunConfig, start: Checkpoint, admission: Admission) -> None:
    """Raise InputError now if the data could not give a threshold after the rounds, or would mislead `patience`."""
    pooled = merged(_scores(config, start, admission, "Checking the held-out data")[0].values())
    if config.settings.patience and size(pooled.anomalous):
        raise patience_on_anomalies()
    # An untrained autoencoder's outputs are near 0, so its error shows how large the inputs are.
    usual = upper_edge(threshold_bin(pooled.validation, 0.5)) ** 0.5
    is_untrained = not start.round and not config.run.read()["started_from"]
    if is_untrained and config.run.settings().model == "autoencoder" and usual > LARGE:
        admission.progress.notice(
            f"Warning: the inputs are around {usual:,.0f} in size, and unscaled. The autoencoder then needs many "
            "rounds, and until then its scores mislead. Standardise arrays, or let Meadow scale a table"
        )


def set_thresholds(config: RunConfig, final: Checkpoint, admission: Admission, model: ServerModel) -> UpdateFields:
    """Return the run's `threshold` and `anomalies`."""
    settings = config.settings
    scores, missing = _scores(config, final, admission, "Setting the threshold")
    found = _results(scores, settings, model.anomaly_scores(final))
    if settings.secure_aggregation:  # the one entry is the fleet's
        found["devices"] = {}
    for warning in _warnings(scores, settings):
        admission.progress.notice(f"Warning: {warning}")
    kept = {name: own for name, own in _earlier_thresholds(config, final).items() if name in missing}
    found["left_out"] = {name: why.to_json() for name, why in missing.items() if name not in kept}
    own = dict(sorted((kept | {name: each["threshold"] for name, each in found["devices"].items()}).items()))
    return {"threshold": own if settings.threshold == "device" else found["threshold"], "anomalies": found}


def _scores(
    config: RunConfig, current: Checkpoint, admission: Admission, activity: str
) -> tuple[dict[str, Scores], dict[str, Failure]]:
    if config.settings.secure_aggregation:
        summed, missing = summed_scores(config, current, admission, activity)
        return {"all": summed}, missing
    blobs = {"weights": as_bytes(current.weights)}

    def request_for(name: str) -> Request:
        batch_size = evaluate_request(config, max(current.round, 1), name).batch_size
        return Request(scores=Score(batch_size=batch_size), blobs=blobs)

    scores, missing = ask_everyone(admission, request_for, read_scores, 2 * config.settings.deadline, activity)
    if not any(each.validation for each in scores.values()):
        if config.settings.privacy:
            problem = "under privacy, held-out examples set the threshold, and no device has a normal one"
            raise InputError(problem, "Add normal examples to the test data, or raise training.holdout.")
        problem = "no device has enough training examples to hold some out for the threshold"
        raise InputError(problem, "Add data, or lower training.window.")
    return dict(sorted(scores.items())), missing


def _earlier_thresholds(config: RunConfig, final: Checkpoint) -> dict[str, float]:
    """Return the devices' own thresholds from before a resume, if they still hold."""
    record, settings = config.run.read(), config.settings
    own, asked = record.get("threshold"), record.get("anomalies", {}).get("asked")
    is_same = (record["model_round"], asked, settings.threshold) == (final.round, settings.false_alarms, "device")
    return own if is_same and isinstance(own, dict) else {}


def _results(scores: Mapping[str, Scores], settings: Training, on_server: Scores | None) -> dict[str, Any]:
    asked, pooled = settings.false_alarms, merged(scores.values())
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


def _warnings(scores: Mapping[str, Scores], settings: Training) -> Iterator[str]:
    asked, counts = settings.false_alarms, {name: each.independent for name, each in scores.items()}
    if settings.threshold == "device" and (without := [name for name in scores if not scores[name].validation]):
        yield f"{list_names(without)} got the fleet's threshold, for lack of held-out examples"
    counts = counts if settings.threshold == "device" else {"the fleet": sum(counts.values())}
    if short := {name: count for name, count in counts.items() if count and 1 / (count + 1) > TOO_MANY * asked}:
        fewest = min(short.values())
        what = "held-out windows that do not overlap" if settings.window else "held-out examples"
        few = f"the threshold of {list_names(list(short))} rests on as few as {fewest:,} {what}"
        fix = "Add normal data, or " + ("lower training.window" if settings.window else "raise training.false_alarms")
        yield f"{few}, so false alarms may reach {1 / (fewest + 1):.2%}, not {asked:.2%}. {fix}"

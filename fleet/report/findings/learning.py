"""Findings on a run's result, whether more rounds would help, and which of several runs did best."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fleet.report.findings.finding import WEIGHTED, Finding
from fleet.report.grid import Values, present
from fleet.report.metrics import OF_A_LABEL, direction, judged_by
from fleet.report.run import Run
from fleet.report.words import count, duration, figure, figures, sentence, some
from meadow.frameworks import FRAMEWORKS

WHERE = {"test": "the devices' test data", "server": "the server's data", "train": "the devices' training data"}
STATES = {
    "queued": "The run has not started.",
    "running": "The run is still training, unless it was killed outright.",
    "stopped": "The run was stopped, and --resume carries it on.",
}
MORE_PRIVATE_ROUNDS = "A new run with more rounds may do better, but at the same epsilon each round gets more noise."
FEWEST_ROUNDS = 3
NOTABLE = 0.01  # the least relative change in the loss that counts
NOISY = 0.05
OUTPUTS_IN_HEADLINE = 4


def failure(run: Run) -> Finding | None:
    if run.record["status"] != "failed":
        return None
    error = run.record.get("error") or {}
    when = f"after round {run.rounds}" if run.rounds else "before its first round ended"
    return Finding(
        "failure",
        "bad",
        f"The run failed {when}",
        f"{sentence(error.get('message', ''))} {error.get('hint', '')}".strip(),
    )


def result(run: Run) -> Finding:
    state = STATES.get(run.record["status"], "")
    if not (source := run.source()):
        why = " Under privacy, only held-out data is scored." * (run.is_private and run.rounds > 0)
        return Finding("result", "plain", "There is no result", f"No round has been scored.{why} {state}".strip())
    number, metrics = run.latest(source)
    planned = run.record["settings"].get("rounds", number)
    reached = count(number, "round") if number == planned else f"{number} of {planned} rounds"
    details = [f"On {WHERE[source]}, after {reached} and {duration(sum(run.seconds[:number]))}."]
    if number == run.best_round:
        details = [f"On {WHERE[source]}, for the model of round {number}, which had the lowest loss."]
    if source != "server" and len(run.grid.devices) > 1:
        details.append(WEIGHTED)
    if run.finds_anomalies:
        details.append("This is the error of reconstruction, not a measure of detection.")
    if run.personal:
        details.append("This is the shared model.")
    if source == "test" and (on_server := run.latest("server")[1]):
        details.append(f"On the server's: {figures(_main_metrics(run, on_server))}.")
    if source == "test" and run.mean_of_devices:
        details.append(
            f"{some(run.mean_of_devices)}: a weighted mean of devices, which may differ from the pooled data's."
        )
    if (saved := run.record.get("model_round")) not in (None, number):
        details.append(f"{FRAMEWORKS[run.framework].model_file} is from round {saved}.")
    return Finding(
        "result", "plain", f"Result: {figures(_main_metrics(run, metrics))}", " ".join([*details, state]).strip()
    )


def _main_metrics(run: Run, metrics: dict[str, float]) -> dict[str, float]:
    """Leave out the metrics that would crowd a headline. The table of outputs has them."""
    kinds = ("loss",) if len(run.targets) <= OUTPUTS_IN_HEADLINE else ("loss", "mae", "accuracy")
    hidden = {f"{target}_{kind}" for target in run.targets for kind in kinds}
    return {name: value for name, value in metrics.items() if name not in hidden and not OF_A_LABEL.fullmatch(name)}


def trend(run: Run) -> Finding | None:
    """Report whether the run is still improving.

    This uses the loss, the one metric for which lower is always better.
    """
    if not (source := run.source()):
        return None
    if run.best_round:
        return _ended_by_patience(run, run.best_round)
    curve = run.curve(f"{source}/loss")
    rounds, losses = np.flatnonzero(present(curve)) + 1, curve[present(curve)]
    if len(losses) < FEWEST_ROUNDS:
        return Finding("trend", "plain", "Too early to say whether it is improving", "That takes three scored rounds.")
    recent = min(len(losses), max(4, len(losses) // 4))
    change, margin = _relative_change(rounds[-recent:], losses[-recent:])
    loss = "training loss" if source == "train" else "loss"
    course = f"from {figure(losses[-recent])} in round {rounds[-recent]} to {figure(losses[-1])} in round {rounds[-1]}"
    lowest = f"It was lowest in round {rounds[losses.argmin()]}, at {figure(losses.min())}."
    has_risen = losses[-1] - losses.min() > NOTABLE * abs(losses.min())
    if has_risen and source != "train" and not run.setting("patience") and not run.finds_anomalies:
        lowest += " With patience set, the best round becomes the model."
    steps = np.diff(losses[-recent:])
    if change < -NOTABLE and (change < -margin or (steps < 0).all()):
        if run.finds_anomalies:
            detail = f"The {loss} fell {course}. More rounds may lower it, yet find no more anomalies."
            return Finding("trend", "plain", "The reconstruction error is still falling", detail)
        advice = MORE_PRIVATE_ROUNDS if run.is_private else "More rounds should help."
        return Finding("trend", "good", "Still improving", f"The {loss} fell {course}. {advice}")
    if change > NOTABLE and (change > margin or (steps > 0).all()):
        training = run.curve("train/loss")
        overfits = training[rounds[-1] - 1] < training[rounds[-recent] - 1]
        advice = "The training loss still falls, so it may overfit." if overfits else "Try a lower learning_rate."
        if run.finds_anomalies and source != "train" and overfits:
            detail = f"The {loss} rose {course}, while the training loss fell. Anomalies in that data can cause this."
            return Finding("trend", "plain", "The reconstruction error is rising", detail)
        return Finding("trend", "warning", "Getting worse", f"The {loss} rose {course}. {lowest} {advice}")
    if margin > NOISY:
        span = f"between {figure(losses[-recent:].min())} and {figure(losses[-recent:].max())}"
        detail = f"Since round {rounds[-recent]}, the {loss} has swung {span}. {lowest}"
        return Finding("trend", "warning", "Too unsteady to say whether it is improving", detail)
    return Finding("trend", "plain", "It has levelled off", f"The {loss} went {course}. {lowest}")


def _ended_by_patience(run: Run, best: int) -> Finding:
    done, planned = run.record["rounds_completed"], run.setting("rounds")
    detail = f"The loss was lowest in round {best}, and no lower in the {count(done - best, 'round')} after it."
    if run.record.get("stopped_early"):
        headline = f"Stopped early, after {done} of {planned} rounds"
        return Finding("trend", "plain", headline, f"{detail} The model is from round {best}.")
    return Finding("trend", "plain", f"The model is from round {best} of {done}", detail)


def _relative_change(rounds: NDArray[np.intp], losses: Values) -> tuple[float, float]:
    """Return the loss's relative change along a fitted line, and twice the standard error of that change."""
    slope, intercept = np.polyfit(rounds, losses, 1)
    scatter = np.sqrt(np.sum((losses - slope * rounds - intercept) ** 2) / (len(losses) - 2))
    scale = (rounds[-1] - rounds[0]) / (np.abs(losses).mean() or 1)
    return float(slope * scale), float(2 * scatter / np.sqrt(np.sum((rounds - rounds.mean()) ** 2)) * scale)


def comparison(runs: Sequence[Run]) -> Finding | None:
    if len(runs) < 2:
        return None
    scored = [run for run in runs if run.source()]
    for source, where in WHERE.items():
        results = {run.name: _ranked_by(run, source) for run in scored}
        if len(scored) > 1 and (metric := judged_by(set.intersection(*map(set, results.values())))):
            ranked = sorted(results, key=lambda name: -direction(metric) * results[name][metric])
            scores = [figure(results[name][metric]) for name in ranked]
            leaders = ranked[: scores.count(scores[0])]
            detail = f"On {where}: {', '.join(f'{name} {score}' for name, score in zip(ranked, scores, strict=True))}."
            if unlike := _differing_settings(scored):
                detail += f" The runs differ in {some(unlike)}, so they may not be comparable."
            headline = f"{some(leaders)} {'has' if len(leaders) == 1 else 'share'} the best {metric}"
            return Finding("comparison", "plain", headline, detail)
    why = "They have no result of the same kind."
    if any(run.finds_anomalies for run in runs):
        why += " Anomaly detectors are ranked by ROC AUC, which needs labels."
    return Finding("comparison", "plain", "The runs cannot be ranked", why)


def _ranked_by(run: Run, source: str) -> dict[str, float]:
    if not run.finds_anomalies:
        return run.latest(source)[1]
    found = {"test": run.anomalies, "server": run.anomalies and run.anomalies.server}.get(source)
    return {"auc": found.auc} if found and found.auc is not None else {}


def _differing_settings(runs: Sequence[Run]) -> list[str]:
    settings = [run.record["settings"] | {"rounds done": run.rounds} for run in runs]
    keys = ("data", "holdout", "label", "loss", "horizon", "rounds done")
    return [key for key in keys if any(each.get(key) != settings[0].get(key) for each in settings)]
